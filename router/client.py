"""Queues a program's ops, and hands them to a runner in batches."""

import collections
import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

import attrs

from ir import Constant, DType, Graph, InvalidOpError, OpIr, TensorIr
from ir.dtype import Array
from ir.errors import WrongTypeError
from ir.files import as_path
from ir.graph import check_graph
from router.errors import ClosedError
from router.graph_cache import GraphCache, without_constants
from router.recorder import Recorder
from router.tensor import HeldTensor, Tensor
from runners.commands import Batch, Command, Define, Run, Upload
from runners.errors import ExecutionError
from runners.footprint import check_replay
from runners.forks import after_fork
from runners.interrupts import interrupts_deferred
from runners.recording import RecordingError, RecordingSession
from runners.routing.explanation import Explanation, explain
from runners.routing.runner import RoutingRunner
from runners.specs import RunnerLike

MAX_QUEUED_BYTES = 32 << 20

_new_handle = itertools.count().__next__  # One count for all clients, so that none mistakes another's tensor.


@attrs.frozen
class Stats:
    """What a client has done and holds.

    Attributes:
        ops_recorded: Ops that the program has called for, those of replayed graphs among them.
        ops_executed: Ops that the runner has run: not those that are queued, dead or folded away.
        live_tensors: Tensors that the program can still reach, computed or not.
        stored_tensors: Values that the runner holds under handles. It hears of dropped ones at the next flush.
        moved_bytes: What has crossed from one runner to another.
    """

    ops_recorded: int
    ops_executed: int
    live_tensors: int
    live_bytes: int
    stored_tensors: int
    stored_bytes: int
    moved_bytes: int


class Client(Recorder):
    """Records ops for a runner, which runs them when a value is read or the queue is full. It is safe for threads.

    Args:
        runner: A ``runners.Runner``, or a spec such as ``"numpy"`` or ``"tcp://host:7700"``.
        routes: Other runners for some ops. A key is a glob over op names, ``"scope:"`` and a glob over scopes, an op
            class or a predicate on the op. The first that matches wins.
        strict: Raise for an op that its runner can neither take nor decompose, in place of falling back.
    """

    def __init__(
        self, runner: RunnerLike = "numpy", routes: Mapping[Any, RunnerLike] | None = None, strict: bool = False
    ) -> None:
        super().__init__(_new_handle, collections.deque())
        self._routing = RoutingRunner(runner, routes, strict=strict)
        self._session = self._routing.open()
        self._lock = threading.RLock()
        self._released: list[int] = []
        self._names: dict[int, str] = {}
        self._queue: list[Command] = []
        self._queued_bytes = 0
        self._recorded = 0
        self._graphs = GraphCache()
        self._closed_by_fork = False
        after_fork(self, Client._close_if_in_use)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client on {self._routing.name}{'' if self._open else ', closed'}>"

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise WrongTypeError("a Client cannot be pickled or deep-copied; pass its spec, and make another from that")

    def flush(self) -> None:
        """Hands what is queued to the runner."""
        with self._lock:
            self._submit(more=False)

    def sync(self) -> None:
        """Waits until all that was recorded has run, and raises the first failure that no read has raised."""
        with self._lock:
            self._submit(more=True)
            try:
                self._session.sync()
            except ExecutionError:
                self._forget_failed_graphs()
                raise
            self._forget_failed_graphs()

    def stats(self) -> Stats:
        """The counts as they stand. Asking runs nothing."""
        with self._lock:
            self._collect()
            usage = self._session.usage()
            live = list(self._live.values())
        live_bytes = sum(tensor.nbytes for tensor in live)
        return Stats(
            self._recorded,
            usage.ops_executed,
            len(live),
            live_bytes,
            usage.stored_tensors,
            usage.stored_bytes,
            usage.moved_bytes,
        )

    @contextlib.contextmanager
    def record(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Writes the ops of the block to ``path`` as they are flushed, with the data they take and the values read.

        If the program dies, ``ir.load(path, recover=True)`` gives all that had been flushed.
        """
        with self._lock:
            if isinstance(self._session, RecordingSession):
                raise RecordingError("this client is recording already")
            self.flush()
            recording = self._session = RecordingSession(self._session, as_path(path), self._names.get)
            self._graphs.clear()  # So that each graph, with its constants, passes through the recording.
        try:
            yield
        finally:
            with self._lock:
                try:
                    if self._open:
                        self.flush()
                finally:
                    self._session = recording.inner
                    recording.finish()

    def explain(self, graph: Graph) -> Explanation:
        """Each op's runner, why it and not another, and the bytes that cross to reach it. Nothing runs."""
        check_graph("explain", graph)
        with self._lock:
            return explain(graph, self._routing.placer)

    def close(self) -> None:
        """Frees the client's tensors. What is still queued never runs."""
        with self._lock:
            if self._open:
                self._open = False
                self._dropped = collections.deque(maxlen=0)
                self._queue, self._live, self._graphs = [], {}, GraphCache()
                self._session.close()

    def _submit(self, *, more: bool) -> None:
        self._check_open()
        self._collect()
        self._queue += self._graphs.expired()
        batch = Batch(self._queue, self._released)
        try:
            self._queue, self._released, self._queued_bytes = [], [], 0
            if batch.commands or batch.dropped:
                self._session.submit(batch, more=more)
        except KeyboardInterrupt:
            if not batch.taken:
                self._queue, self._released = list(batch.commands), list(batch.dropped)
            raise
        for handle in self._names.keys() & batch.dropped if self._names else ():
            del self._names[handle]

    def _collect(self) -> None:
        """Takes note of the handles that have been dropped."""
        dropped, live = self._dropped, self._live
        while dropped:
            if live.pop(handle := dropped.popleft(), None):
                self._released.append(handle)

    def _close_if_in_use(self) -> None:
        """In a forked child, another thread's call will never end, and what it was doing is left half done."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._open, self._closed_by_fork = threading.RLock(), False, True

    def _check_open(self, tensor: Tensor | None = None) -> None:
        if not self._open:
            if self._closed_by_fork:
                raise ClosedError("this process was forked while another thread was using the client; make a new one")
            raise ClosedError(
                f"the tensor {tensor._ir} is gone: its client is closed"
                if tensor is not None
                else "the client is closed"
            )

    def _handle_of(self, tensor: Tensor) -> TensorIr:
        tensor._owner._check_open(tensor)
        if tensor._owner is not self:
            raise InvalidOpError(f"the tensor {tensor._ir} belongs to another client; move it with .to(client)")
        return tensor._ir

    def _hold(self, array: Array, name: str | None) -> Tensor:
        tensor = Tensor(self, TensorIr(self._new(), array.shape, DType.of(array.dtype)), name)
        if name:
            self._names[tensor._ir.id] = name
        self._enqueue(Upload(tensor._ir, array), 0, array.nbytes)
        return tensor

    def _append(self, op: OpIr) -> None:
        with self._lock:
            self._queue.append(op)
            self._recorded += 1
            if len(self._queue) >= self._session.batch_size:
                self.flush()

    def _enqueue(self, command: Command, ops: int, nbytes: int) -> None:
        with self._lock:
            self._queue.append(command)
            self._recorded += ops
            self._queued_bytes += nbytes
            if len(self._queue) >= self._session.batch_size or self._queued_bytes >= MAX_QUEUED_BYTES:
                self.flush()

    def _replay(self, graph: Graph, inputs: tuple[TensorIr, ...]) -> tuple[Tensor, ...]:
        constants = None
        while True:
            with self._lock:
                key = self._graphs.key_of(graph)
                if key is None and constants is not None:
                    bare = without_constants(graph)
                    with interrupts_deferred():
                        key = self._graphs.add(graph)
                        self._queue.append(Define(key, bare, tuple([tensor._ir for tensor in constants])))
                if key is not None:
                    outputs = tuple([TensorIr(self._new(), out.shape, out.dtype) for out in graph.outputs.values()])
                    tensors = self._fan_out(outputs)
                    self._enqueue(Run(key, inputs, outputs), len(graph.ops), 0)
                    return tensors
            self._routing.placer.check(graph)
            if self._routing._in_process:
                check_replay(graph)
            # Outside the lock: this may wait for another client's.
            constants = [self._adopt(name, constant) for name, constant in graph.constants.items()]

    def _adopt(self, name: str, constant: Constant) -> Tensor:
        if isinstance(source := constant.source, HeldTensor) and source.tensor._owner is self:
            return source.tensor
        return self._hold(constant.numpy(), name)

    def _read(self, tensor: Tensor) -> Array:
        with self._lock:
            self._check_open(tensor)
            self._submit(more=True)
            try:
                return self._session.read(tensor._ir)
            except ExecutionError:
                self._forget_failed_graphs()
                raise

    def _forget_failed_graphs(self) -> None:
        """Their next replays prepare them again, since the cause, such as a lack of memory, may have passed."""
        if self._graphs.unconfirmed:
            failed = self._session.failed_graphs(self._graphs.unconfirmed)
            self._graphs.confirm(but=failed)
            if failed:
                self._submit(more=False)  # What they hold is freed before their constants are sent again.


def client_for(arguments: Iterable[Any], graph: Graph) -> Recorder:
    """Where a graph runs if nobody says: with its arguments, or with the tensors that it holds, or on NumPy."""
    held = (value.source.tensor for value in graph.constants.values() if isinstance(value.source, HeldTensor))
    for value in itertools.chain(arguments, held):
        if isinstance(value, Tensor):
            value._owner._check_open(value)
            return value._owner
    if not _default_client()._open:
        _default_client.cache_clear()
    return _default_client()


@functools.cache
def _default_client() -> Client:
    return Client()
