"""The runner that stands for a server."""

import atexit
import copy
import math
import os
import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any

import attrs

from ir import OpIr, TensorIr
from ir.dtype import Array
from ir.text import format_bytes
from runners.commands import Batch, Command, Fail, Run, Upload
from runners.errors import BadRunnerError, Failure, RefusedError, RemoteError
from runners.remote.address import Address
from runners.remote.credentials import client_context, token_from
from runners.remote.link import Endpoint, Link
from runners.remote.messages import wire_id
from runners.runner import Runner
from runners.session import Session, Usage

_NOTHING = Batch(())
_LARGE = 1 << 20


class RemoteRunner(Runner):
    """Whichever runner ``opstream serve`` hosts at ``address``: ``tcp://host:port`` or ``tls://host:port``.

    Args:
        token: The server's token; by default ``$OPSTREAM_TOKEN``. It is never sent.
        ca: A PEM file of the certificates to trust; by default ``$OPSTREAM_CA``, or else the system's.
        timeout: The seconds after which a server that gives no sign of life is lost. A kernel may take longer.
    """

    _in_process = False

    def __init__(
        self, address: str, token: str | None = None, ca: str | os.PathLike[str] | None = None, timeout: float = 30
    ) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise BadRunnerError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        place = Address.parse(address)
        if ca is not None and not place.tls:
            raise BadRunnerError(f"ca is given, but {place} is not encrypted; use tls://")
        tls = client_context(ca) if place.tls else None
        self._endpoint = Endpoint(place, token_from(token), tls, min(timeout, 1e6))

    @property
    def name(self) -> str:
        return str(self._endpoint.address)

    def declines(self, op: OpIr) -> str | None:
        return None

    def open(self) -> Session:
        return RemoteSession(self._endpoint)

    def _without_fallback(self) -> Runner:
        strict = copy.copy(self)
        strict._endpoint = attrs.evolve(self._endpoint, strict=True)
        return strict


class RemoteSession(Session):
    """Streams batches to the server, and waits only for reads."""

    batch_size = 128  # Small, so that the server works on one batch while the program records the next.

    def __init__(self, endpoint: Endpoint) -> None:
        self._link = Link(endpoint)
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._held = _NOTHING
        self._executed = 0
        abandoned = threading.Event()
        keeper = threading.Thread(
            target=_keep, args=(self._link, self._lock, abandoned), name="opstream link", daemon=True
        )
        try:
            keeper.start()
        except RuntimeError as error:
            self._link.close()
            raise RemoteError(f"cannot use the server at {endpoint.address}: this process {error}") from None
        # A finalizer can run anywhere, so it does no I/O, and only wakes the keeper.
        self._abandon = weakref.finalize(self, abandoned.set)
        self._abandon.atexit = False
        _open_sessions.add(self)

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        with self._guard():
            held = Batch([*self._held.commands, *batch.commands], [*self._held.dropped, *batch.dropped])
            if large := held.upload_bytes >= _LARGE:
                held = Batch(list(map(self._within_limit, held.commands)), held.dropped)
            self._held, batch.taken = held, True
            if large:
                self._make_room()
            if not more:
                self._release(self._link.send)

    def read(self, tensor: TensorIr) -> Array:
        array: Array = self.request("read", wire_id(tensor.id))
        if getattr(array, "shape", None) != tensor.shape or array.dtype != tensor.dtype.numpy:
            raise RemoteError(f"the server at {self._link.endpoint.address} sent something else than a {tensor}")
        return array

    def sync(self) -> None:
        self.request("sync")

    def time(self, command: OpIr | Run) -> float:
        with self._guard():
            if self._held is not _NOTHING:
                self._release(self._link.send)
            seconds = self._link.request(Batch([command]), "time")
        if type(seconds) is not float or not 0 <= seconds < math.inf:
            raise RemoteError(f"the server at {self._link.endpoint.address} sent something else than a time")
        return seconds

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        try:
            return set(keys).intersection(self.request("failed_graphs", list(keys)))
        except RemoteError:  # The server is lost, or too old to know the request.
            return set()

    def usage(self) -> Usage:
        if self._abandon.alive:
            counts = self.request("usage")
            self._executed = counts["ops_executed"]
            return Usage(**{field.name: counts[field.name] for field in attrs.fields(Usage)})
        return Usage(self._executed)

    def request(self, *request: object) -> Any:
        with self._guard():
            return self._release(self._link.request, *request)

    def close(self) -> None:
        if os.getpid() == self._process:
            self._abandon()
            self._link.closing = True
            with self._lock:
                self._link.close()

    def _guard(self) -> threading.RLock:
        if os.getpid() != self._process:
            raise RemoteError(
                f"the connection to {self._link.endpoint.address} belongs to the process that this one was forked "
                "from; make a new Client here"
            )
        return self._lock

    def _release(self, send: Callable[..., Any], *request: object) -> Any:
        """Hands the held batch to the link, and holds it again if Ctrl-C comes first."""
        batch, self._held = self._held, _NOTHING
        try:
            return send(batch, *request)
        except KeyboardInterrupt:
            if not batch.taken:
                self._held = batch
            raise

    def _make_room(self) -> None:
        """Has the server free what it can before large uploads come. It ignores the drops when they come again."""
        touched = {tensor.id for command in self._held.commands for tensor in command.inputs + command.outputs}
        if early := [handle for handle in self._held.dropped if handle not in touched]:
            self._link.send(Batch((), early))

    def _within_limit(self, command: Command) -> Command:
        limit = self._link.welcome.get("max_tensor_bytes", math.inf)
        if not isinstance(command, Upload) or command.tensor.nbytes <= limit:
            return command
        problem = f"{command} has {format_bytes(command.tensor.nbytes)}, past the limit of {format_bytes(limit)}"
        return Fail(command.outputs, Failure(f"{problem} that --max-frame and --max-memory set", RefusedError))


def _keep(link: Link, lock: threading.RLock, abandoned: threading.Event) -> None:
    """Looks after the link while the program does other things, and closes it when nobody wants it any more."""
    while not abandoned.wait(link.endpoint.heartbeat):
        if lock.acquire(blocking=False):
            try:
                link.tend()
            finally:
                lock.release()
    with lock:
        link.close()


_open_sessions: weakref.WeakSet[RemoteSession] = weakref.WeakSet()


@atexit.register
def _say_goodbye() -> None:
    for session in list(_open_sessions):
        session._link.closing = True
        if session._process == os.getpid() and session._lock.acquire(timeout=1 + session._link.endpoint.heartbeat):
            session.close()
            session._lock.release()
