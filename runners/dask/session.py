"""A live stream on one worker. Its commands travel as they do to a server, with Dask as the carrier."""

import asyncio
import concurrent.futures
import io
import itertools
import weakref
from collections.abc import Collection
from typing import Any, TypeAlias

from distributed import get_worker

from ir import OpIr, TensorIr
from ir.codec.frames import FrameReader, FrameWriter
from ir.codec.op_types import Record
from ir.codec.records import RecordReader, RecordWriter, decoding
from ir.dtype import Array
from ir.memory import NO_LIMIT, default_memory
from ir.text import printable
from runners.budget import Budget, BudgetedSession
from runners.commands import Batch, Run
from runners.dask.lease import Lease
from runners.errors import RefusedError, RemoteError
from runners.remote.guest import Guest
from runners.remote.messages import Message, wire_id, write_message
from runners.remote.wire import ERROR_KINDS
from runners.runner import Runner
from runners.session import Session, Usage

Reply: TypeAlias = tuple[Record, Array | None] | None

_NOTHING = Batch(())


class DaskSession(Session):
    """The client's end. The worker runs one delivery while the program records the next.

    Deliveries are made on the lease's event loop, so Ctrl-C interrupts only the wait for one.
    """

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        try:
            self._courier = _Courier(lease, lease.wait(lease.start(lease.ask_any(None))))
        except BaseException:
            lease.close()
            raise
        self._numbers = itertools.count(1)
        self._unsent: list[Message] = []
        self._delivery: concurrent.futures.Future[Reply] | None = None
        self._executed = 0
        self._abandon = weakref.finalize(self, lease.abandon)
        self._abandon.atexit = False

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        message = Message(next(self._numbers), batch)
        batch.taken = True
        self._unsent.append(message)
        if not more:
            if self._delivery:
                self._wait(self._delivery)
            self._delivery = self._send()

    def read(self, tensor: TensorIr) -> Array:
        array: Array = self._request(_NOTHING, "read", wire_id(tensor.id))
        return array

    def sync(self) -> None:
        self._request(_NOTHING, "sync")

    def time(self, command: OpIr | Run) -> float:
        return float(self._request(Batch([command]), "time"))

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        try:
            return set(self._request(_NOTHING, "failed_graphs", list(keys)))
        except RemoteError:  # Each read and sync tells of the loss.
            return set()

    def usage(self) -> Usage:
        if not self._abandon.alive:
            return Usage(self._executed)
        usage = Usage(**self._request(_NOTHING, "usage"))
        self._executed = usage.ops_executed
        return usage

    def close(self) -> None:
        self._unsent = []
        if self._abandon.detach():
            self._lease.close()

    def _request(self, batch: Batch, *request: object) -> Any:
        self._unsent.append(Message(next(self._numbers), batch, request))
        reply = self._wait(self._send())
        assert reply is not None
        (kind, *details), array = reply
        if kind == "error":
            raise ERROR_KINDS[details[0]](printable(details[1]))
        return details[0] if array is None else array

    def _send(self) -> concurrent.futures.Future[Reply]:
        messages, self._unsent = self._unsent, []
        try:
            return self._lease.start(self._courier.deliver(messages))
        except RemoteError as error:
            raise _gone(error) from None

    def _wait(self, delivery: concurrent.futures.Future[Reply]) -> Reply:
        try:
            return self._lease.wait(delivery)
        except RemoteError as error:
            self._unsent = []
            raise _gone(error) from None


def _gone(error: RemoteError) -> RemoteError:
    return RemoteError(f"this client's tensors are gone: {error}")


class _Courier:
    """Delivers in order. Once a delivery has failed, the worker's state is not known, so all later ones fail too."""

    def __init__(self, lease: Lease, worker: str) -> None:
        self._lease, self._worker = lease, worker
        self._turn = asyncio.Lock()
        self._lost: str | None = None

    async def deliver(self, messages: list[Message]) -> Reply:
        async with self._turn:
            if self._lost is None:
                try:
                    reply: Reply = await self._lease.ask(self._worker, _encoded(messages))
                    return reply
                except Exception as error:
                    self._lost = str(error) if isinstance(error, RemoteError) else f"on {self._lease.name}, {error}"
                    self._lease.abandon()
            raise RemoteError(self._lost)


def _encoded(messages: list[Message]) -> bytes:
    buffer = io.BytesIO()
    records = RecordWriter(FrameWriter(buffer.write))
    for message in messages:
        write_message(message, records)
    records.end()
    return buffer.getvalue()


class StreamTenant(Guest):
    """The worker's end. It refuses what would go past the worker's memory limit, for which Dask would kill it."""

    def __init__(self, runner: Runner, data: bytes) -> None:
        limit = get_worker().memory_manager.memory_limit or default_memory()
        advice = "the Dask worker's --memory-limit sets it"
        session = BudgetedSession(runner.open(), Budget(limit), limit, advice, RefusedError)
        super().__init__(0, session, max_tensor_bytes=NO_LIMIT)

    def __call__(self, data: bytes) -> Reply:
        """Applies the messages of one delivery, and answers the last."""
        records = RecordReader(FrameReader(io.BytesIO(data), len(data)))
        stream, reply = iter(records), None
        while True:
            with decoding(records.frames):
                message = self._messages.read(records, stream)
            if message is None:
                return reply
            if message.request != ("time",):
                self._session.submit(message.batch)
            reply = self._reply(message)
