"""The client's end of a session on a server."""

import abc
import atexit
import math
import os
import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any

import attrs

from ir import Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.template import SizedGraph
from ir.text import format_bytes
from runners.commands import Batch, Command, Define, Fail, Run, Upload
from runners.errors import Failure, RefusedError, RemoteError
from runners.remote.link import Endpoint, Link
from runners.remote.messages import wire_id
from runners.session import Session, Usage

EMPTY_BATCH = Batch(())
_LARGE = 1 << 20


class RequestSession(Session):
    """The client's end of a session in another process, which it queries by the protocol's requests.

    Args:
        peer: Names the other end in errors.
        abandon: Starts to free the other end if the session is garbage-collected. It must not block.
    """

    def __init__(self, peer: str, abandon: Callable[[], object]) -> None:
        self._peer, self._executed = peer, 0
        self._abandon = weakref.finalize(self, abandon)
        self._abandon.atexit = False

    @abc.abstractmethod
    def request(self, *request: object) -> Any:
        """Sends all that was submitted, with a request, and waits for the answer."""

    def read(self, tensor: TensorIr) -> Array:
        array: Array = self.request("read", wire_id(tensor.id))
        if getattr(array, "shape", None) != tensor.shape or array.dtype != tensor.dtype.numpy:
            raise RemoteError(f"{self._peer} sent something else than a {tensor}")
        return array

    def sync(self) -> None:
        self.request("sync")

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        try:
            return set(keys).intersection(self.request("failed_graphs", list(keys)))
        except RemoteError:  # The peer is lost, which each read and sync reports, or too old to know the request.
            return set()

    def usage(self) -> Usage:
        if not self._abandon.alive:
            return Usage(self._executed)
        counts = self.request("usage")
        self._executed = counts["ops_executed"]
        return Usage(**{field.name: counts[field.name] for field in attrs.fields(Usage)})


class RemoteSession(RequestSession):
    """Streams batches to the server, and waits only for reads."""

    batch_size = 128  # Small, so that the server works on one batch while the program records the next.

    def __init__(self, endpoint: Endpoint) -> None:
        self._link = Link(endpoint)
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._pending = EMPTY_BATCH
        abandoned = threading.Event()
        thread = threading.Thread(
            target=_keep_alive, args=(self._link, self._lock, abandoned), name="opstream link", daemon=True
        )
        try:
            thread.start()
        except RuntimeError as error:
            self._link.close()
            raise RemoteError(f"cannot use the server at {endpoint.address}: this process {error}") from None
        super().__init__(f"the server at {endpoint.address}", abandoned.set)
        _open_sessions.add(self)

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        with self._own_lock():
            commands = batch.commands if self._link.welcome.get("can_define_size") else map(_unmarked, batch.commands)
            pending = Batch([*self._pending.commands, *commands], [*self._pending.dropped, *batch.dropped])
            if large := pending.upload_bytes >= _LARGE:
                pending = Batch(list(map(self._within_limit, pending.commands)), pending.dropped)
            self._pending, batch.taken = pending, True
            if large:
                self._make_room()
            if not more:
                self._send_pending(self._link.send)

    def time(self, command: OpIr | Run) -> float:
        with self._own_lock():
            if self._pending is not EMPTY_BATCH:
                self._send_pending(self._link.send)
            seconds = self._link.request(Batch([command]), "time")
        if type(seconds) is not float or not 0 <= seconds < math.inf:
            raise RemoteError(f"{self._peer} sent something else than a time")
        return seconds

    def request(self, *request: object) -> Any:
        with self._own_lock():
            return self._send_pending(self._link.request, *request)

    def close(self) -> None:
        if os.getpid() == self._process:
            self._abandon()
            self._link.closing = True
            with self._lock:
                self._link.close()

    def close_at_exit(self) -> None:
        """As ``close``, but waits only briefly for another thread that is using the link."""
        self._link.closing = True
        if self._process == os.getpid() and self._lock.acquire(timeout=1 + self._link.endpoint.heartbeat):
            self.close()
            self._lock.release()

    def _own_lock(self) -> threading.RLock:
        if os.getpid() != self._process:
            raise RemoteError(
                f"the connection to {self._link.endpoint.address} belongs to the process that this one was forked "
                "from; make a new Client here"
            )
        return self._lock

    def _send_pending(self, send: Callable[..., Any], *request: object) -> Any:
        """Hands the pending batch to the link, and keeps it pending if Ctrl-C comes first."""
        batch, self._pending = self._pending, EMPTY_BATCH
        try:
            return send(batch, *request)
        except KeyboardInterrupt:
            if not batch.taken:
                self._pending = batch
            raise

    def _make_room(self) -> None:
        """Has the server free what it can before large uploads come. It ignores the drops when they come again."""
        touched = {tensor.id for command in self._pending.commands for tensor in command.inputs + command.outputs}
        if early := [handle for handle in self._pending.dropped if handle not in touched]:
            self._link.send(Batch((), early))

    def _within_limit(self, command: Command) -> Command:
        limit = self._link.welcome.get("max_tensor_bytes", math.inf)
        if not isinstance(command, Upload) or command.tensor.nbytes <= limit:
            return command
        problem = f"{command} has {format_bytes(command.tensor.nbytes)}, past the limit of {format_bytes(limit)}"
        return Fail(command.outputs, Failure(f"{problem} that --max-frame and --max-memory set", RefusedError))


def _unmarked(command: Command) -> Command:
    """For a server of the first release, to which each size of a graph is a graph like any other."""
    if type(command) is not Define or not isinstance(graph := command.graph, SizedGraph):
        return command
    return Define(command.key, Graph(graph.ops, graph.inputs, graph.outputs), command.inputs)


def _keep_alive(link: Link, lock: threading.RLock, abandoned: threading.Event) -> None:
    """Keeps the link connected while the program does other things, and closes it when its session is gone."""
    while not abandoned.wait(link.endpoint.heartbeat):
        if lock.acquire(blocking=False):
            try:
                link.keep_alive()
            finally:
                lock.release()
    with lock:
        link.close()


_open_sessions: weakref.WeakSet[RemoteSession] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for session in list(_open_sessions):
        session.close_at_exit()
