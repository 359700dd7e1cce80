"""A live stream on one worker. Its commands travel as they do to a server, with Dask as the transport."""

import asyncio
import concurrent.futures
import io
import itertools
from typing import Any

from distributed import get_worker

from ir import OpIr
from ir.codec.frames import FrameReader, FrameWriter
from ir.codec.records import RecordReader, RecordWriter
from ir.memory import NO_LIMIT, default_memory
from ir.text import printable
from runners.budget import Budget, BudgetedSession
from runners.commands import Batch, Run
from runners.dask.lease import Lease
from runners.errors import RefusedError, RemoteError
from runners.remote.client_state import ClientState, Reply
from runners.remote.messages import Message, write_message
from runners.remote.session import EMPTY_BATCH, RequestSession
from runners.remote.wire import ERROR_KINDS
from runners.routing.runner import may_decompose
from runners.runner import Runner


class DaskSession(RequestSession):
    """The client's end. The worker applies one delivery of messages while the program records the next.

    Deliveries are made on the lease's event loop, so Ctrl-C interrupts only the wait for one.
    """

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        try:
            self._sender = _Sender(lease, lease.wait(lease.start(lease.call_any(None))))
        except BaseException:
            lease.close()
            raise
        self._numbers = itertools.count(1)
        self._unsent: list[Message] = []
        self._delivery: concurrent.futures.Future[Reply | None] | None = None
        super().__init__(f"the cluster at {lease.name}", lease.abandon)

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        message = Message(next(self._numbers), batch)
        batch.taken = True
        self._unsent.append(message)
        if not more:
            if self._delivery:
                self._wait(self._delivery)
            self._delivery = self._send()

    def request(self, *request: object) -> Any:
        return self._request(EMPTY_BATCH, *request)

    def time(self, command: OpIr | Run) -> float:
        return float(self._request(Batch([command]), "time"))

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

    def _send(self) -> concurrent.futures.Future[Reply | None]:
        messages, self._unsent = self._unsent, []
        try:
            return self._lease.start(self._sender.deliver(messages))
        except RemoteError as error:
            raise _gone(error) from None

    def _wait(self, delivery: concurrent.futures.Future[Reply | None]) -> Reply | None:
        try:
            return self._lease.wait(delivery)
        except RemoteError as error:
            self._unsent = []
            raise _gone(error) from None


def _gone(error: RemoteError) -> RemoteError:
    return RemoteError(f"this client's tensors are gone: {error}")


class _Sender:
    """Delivers in order. Once a delivery has failed, the worker's state is not known, so all later ones fail too."""

    def __init__(self, lease: Lease, worker: str) -> None:
        self._lease, self._worker = lease, worker
        self._lock = asyncio.Lock()
        self._lost: str | None = None

    async def deliver(self, messages: list[Message]) -> Reply | None:
        async with self._lock:
            if self._lost is None:
                try:
                    reply: Reply | None = await self._lease.call(self._worker, _encoded(messages))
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


class StreamService(ClientState):
    """The worker's end. It refuses what would go past the worker's memory limit, for which Dask would kill it."""

    def __init__(self, runner: Runner, data: bytes) -> None:
        limit = get_worker().memory_manager.memory_limit or default_memory()
        advice = "the Dask worker's --memory-limit sets it"
        session = BudgetedSession(
            runner.open(), Budget(limit), limit, advice, RefusedError, unrolls=may_decompose(runner)
        )
        super().__init__(0, session, max_tensor_bytes=NO_LIMIT)

    def __call__(self, data: bytes) -> Reply | None:
        """Applies the messages of one delivery, and answers the last."""
        records = RecordReader(FrameReader(io.BytesIO(data), len(data)))
        stream, reply = iter(records), None
        while message := self._messages.read(records, stream):
            reply = self._apply(message)
        return reply
