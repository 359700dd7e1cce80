"""Queues a program's ops, and submits them to a runner in batches."""

import collections
import contextlib
import functools
import itertools
import os
import threading
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

import attrs
import numpy as np

from ir import Constant, DType, Graph, InvalidOpError, OpIr, TensorIr
from ir.binding import SharedConstants, sizes_from
from ir.dtype import Array
from ir.errors import WrongTypeError
from ir.files import as_path
from ir.graph import check_graph
from ir.template import Binding, Template
from router.concrete import in_numbers
from router.errors import ClosedError
from router.graph_cache import GraphCache, Prepared, Shapes, Shared, without_constants
from router.recorder import BaseClient, Recorder
from router.staging import cached_stages, replay_in_stages
from router.tensor import HeldTensor, Tensor, own_handle, recorder_of
from runners.commands import Batch, Command, Define, Run, Upload
from runners.device_array import AnyArray, ArrayT
from runners.errors import ExecutionError
from runners.footprint import check_replay, fits_easily
from runners.forks import after_fork
from runners.interrupts import interrupts_deferred
from runners.recording import RecordingSession
from runners.recording_file import RecordingError
from runners.routing.explanation import Explanation, explain
from runners.routing.runner import RoutingRunner
from runners.specs import RunnerLike

MAX_QUEUED_BYTES = 32 << 20

_new_handle = itertools.count().__next__  # Shared by all clients, so that their handles never collide.


@attrs.frozen
class Stats:
    """What a client has done and holds.

    Attributes:
        ops_recorded: Ops that the program has recorded, including those of replayed graphs.
        ops_executed: Ops that the runner has run: not those that are queued, dead or folded away.
        live_tensors: Tensors that the program can still reach, computed or not.
        stored_tensors: Values that the runner holds under handles. It frees dropped ones at the next flush.
        moved_bytes: Bytes copied from one runner to another.
    """

    ops_recorded: int
    ops_executed: int
    live_tensors: int
    live_bytes: int
    stored_tensors: int
    stored_bytes: int
    moved_bytes: int


class Client(BaseClient):
    """Records ops for a runner, which runs them when a value is read or the queue is full. It is thread-safe.

    Args:
        runner: A ``runners.Runner``, or a spec such as ``"numpy"`` or ``"tcp://host:7700"``.
        routes: Other runners for some ops. A key is a glob over op names, ``"scope:"`` and a glob over scopes, an op
            class or a predicate on the op. The first that matches wins.
        strict: Raise for an op that its runner can neither run nor decompose, instead of falling back.
    """

    def __init__(
        self, runner: RunnerLike = "numpy", routes: Mapping[Any, RunnerLike] | None = None, strict: bool = False
    ) -> None:
        self._recorder: OpQueue = OpQueue(self, RoutingRunner(runner, routes, strict=strict))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client on {self._recorder.routing.name}{'' if self._recorder.is_open else ', closed'}>"

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise WrongTypeError("a Client cannot be pickled or deep-copied; pass its spec, and make another from that")

    def flush(self) -> None:
        """Submits the queued ops to the runner."""
        self._recorder.flush()

    def sync(self) -> None:
        """Waits until every recorded op has run, and raises the first failure that no read has raised."""
        self._recorder.sync()

    def stats(self) -> Stats:
        """The current counts. This runs no ops."""
        queue = self._recorder
        with queue.lock:
            queue.collect()
            usage = queue.session.usage()
            live = list(queue.live.values())
        live_bytes = sum(tensor.nbytes for tensor in live)
        return Stats(
            queue.recorded,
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

        If the program dies, ``ir.load(path, recover=True)`` returns everything that was flushed.
        """
        queue = self._recorder
        with queue.lock:
            if isinstance(queue.session, RecordingSession):
                raise RecordingError("this client is recording already")
            self.flush()
            recording = queue.session = RecordingSession(queue.session, as_path(path), queue.names.get)
            queue.graphs.clear()  # So that each graph, with its constants, passes through the recording.
        try:
            yield
        finally:
            with queue.lock:
                try:
                    if queue.is_open:
                        self.flush()
                finally:
                    queue.session = recording.inner
                    recording.finish()

    def explain(self, graph: Graph) -> Explanation:
        """Each op's runner, the reason for that choice, and the bytes copied to it. This runs no ops."""
        check_graph("explain", graph)
        with self._recorder.lock:
            return explain(in_numbers(self._recorder.admit(graph)), self._recorder.routing.placer)

    def close(self) -> None:
        """Frees the client's tensors. Ops that are still queued never run."""
        self._recorder.close()


class OpQueue(Recorder):
    """The recorder behind a ``Client``: its queue of commands, and the session that runs them.

    Attributes:
        admit: Each graph goes through it first. A tuned client's refuses other graphs, and numbers the ops of its own.
    """

    def __init__(self, client: Client, routing: RoutingRunner) -> None:
        super().__init__(client, _new_handle, collections.deque())
        self.routing = routing
        self.admit: Callable[[Graph], Graph] = lambda graph: graph
        self.session = self.routing.open()
        self.lock = threading.RLock()
        self._released: list[int] = []
        self.names: dict[int, str] = {}
        self._commands: list[Command] = []
        self._queued_bytes = 0
        self.recorded = 0
        self.graphs = GraphCache()
        self._closed_by_fork = False
        after_fork(self, OpQueue._close_if_in_use)

    def flush(self) -> None:
        with self.lock:
            self._submit(more=False)

    def sync(self) -> None:
        with self.lock:
            self._submit(more=True)
            try:
                self.session.sync()
            except ExecutionError:
                self._forget_failed_graphs()
                raise
            self._forget_failed_graphs()

    def close(self) -> None:
        with self.lock:
            if self.is_open:
                self.is_open = False
                self.dropped = collections.deque(maxlen=0)
                self._commands, self.live, self.graphs = [], {}, GraphCache()
                self.session.close()

    def _submit(self, *, more: bool) -> None:
        self.check_open()
        self.collect()
        self._commands += self.graphs.forget_expired()
        while self.graphs.released:
            self._released.append(self.graphs.released.popleft())
        batch = Batch(self._commands, self._released)
        try:
            self._commands, self._released, self._queued_bytes = [], [], 0
            if batch.commands or batch.dropped:
                self.session.submit(batch, more=more)
        except KeyboardInterrupt:
            if not batch.taken:
                self._commands, self._released = list(batch.commands), list(batch.dropped)
            raise
        for handle in self.names.keys() & batch.dropped if self.names else ():
            del self.names[handle]

    def collect(self) -> None:
        """Moves the handles of deleted tensors from ``live`` to the next batch's list of those to free."""
        dropped, live = self.dropped, self.live
        while dropped:
            if live.pop(handle := dropped.popleft(), None):
                self._released.append(handle)

    def _close_if_in_use(self) -> None:
        """Closes the queue in a forked child if another thread held the lock, since its state may be inconsistent."""
        if self.lock.acquire(blocking=False):
            self.lock.release()
        else:
            self.lock, self.is_open, self._closed_by_fork = threading.RLock(), False, True

    def check_open(self, tensor: Tensor | None = None) -> None:
        if not self.is_open:
            if self._closed_by_fork:
                raise ClosedError("this process was forked while another thread was using the client; make a new one")
            raise ClosedError(
                f"the tensor {own_handle(tensor)} is gone: its client is closed"
                if tensor is not None
                else "the client is closed"
            )

    def handle_of(self, tensor: Tensor) -> TensorIr:
        if (owner := recorder_of(tensor)) is not self or not self.is_open:
            owner.check_open(tensor)
            raise InvalidOpError(f"the tensor {own_handle(tensor)} belongs to another client; move it with .to(client)")
        return own_handle(tensor)

    def from_array(self, array: AnyArray, name: str | None) -> Tensor:
        handle = TensorIr(self.new_id(), array.shape, DType.of(array.dtype))
        tensor = Tensor(self, handle, name)
        if name:
            self.names[handle.id] = name
        self._enqueue(Upload(handle, array), 0, array.nbytes)
        return tensor

    def append(self, op: OpIr) -> None:
        with self.lock:
            self._commands.append(op)
            self.recorded += 1
            if len(self._commands) >= self.session.batch_size:
                self.flush()

    def _enqueue(self, command: Command, ops: int, nbytes: int) -> None:
        with self.lock:
            self._commands.append(command)
            self.recorded += ops
            self._queued_bytes += nbytes
            if len(self._commands) >= self.session.batch_size or self._queued_bytes >= MAX_QUEUED_BYTES:
                self.flush()

    def call(self, graph: Graph, values: Iterable[Any]) -> tuple[Tensor, ...]:
        return super().call(self.admit(graph), values)

    def replay(
        self, graph: Graph, inputs: tuple[TensorIr, ...], whole: Graph | None = None, held: int = 0
    ) -> tuple[Tensor, ...]:
        """For a stage of ``whole``, ``held`` is the bytes of earlier results, which count towards the memory limit."""
        shapes = tuple([tensor.shape for tensor in inputs])
        with self.lock:
            if prepared := self.graphs.find(graph, shapes):
                return self._run(graph, prepared, inputs)
            shared = self.graphs.shared_by_sizes(graph)
        if not shared and (stages := cached_stages(graph)):
            return replay_in_stages(self, self.replay, graph, stages, inputs)
        source = self._checked(graph, shapes, shared.template if shared else None, held)
        tensors: list[Tensor] = []  # They keep their handles until the graph is defined.
        if shared is None:  # Outside the lock: this may wait for another client's lock.
            shared = self._uploaded(graph, source.template if isinstance(source, Binding) else None, tensors)
        with self.lock:
            if (prepared := self.graphs.find(graph, shapes)) is None:
                with interrupts_deferred():
                    prepared = self.graphs.add(graph, whole or graph, shapes, tuple(source.outputs.values()), shared)
                    self._commands.append(Define(prepared.key, source, shared.handles))
            return self._run(graph, prepared, inputs)

    def _run(self, graph: Graph, prepared: Prepared, inputs: tuple[TensorIr, ...]) -> tuple[Tensor, ...]:
        outputs = tuple([TensorIr(self.new_id(), out.shape, out.dtype) for out in prepared.outputs])
        tensors = self.tensors_for(outputs)
        self._enqueue(Run(prepared.key, inputs, outputs), len(graph.ops), 0)
        return tensors

    def _checked(self, graph: Graph, shapes: Shapes, template: Template | None, held: int) -> Graph | Binding:
        """What the runner is to prepare. Raises if the sizes are wrong, no runner takes an op, or memory is short."""
        binding = None
        if template or graph.dims:
            sizes = sizes_from(graph, dict(zip(graph.inputs, shapes, strict=True)))
            binding = Binding(template or Template(without_constants(graph)), sizes)
            if self._surely_runs(graph, binding, held):
                return binding
            graph = graph.with_sizes(**sizes)
        self.routing.placer.check(graph)
        if self.routing.in_process:
            check_replay(graph, self.routing.device_memory, held)
        return binding or without_constants(graph)

    def _surely_runs(self, graph: Graph, binding: Binding, held: int) -> bool:
        """Whether one op of each form is enough to show that a runner takes them all, and that they fit."""
        routing = self.routing
        if routing.placer.rules or not all(routing.placer.place(op).runner for op in binding.distinct_ops):
            return False
        return not routing.in_process or fits_easily(binding, graph.max_memory, routing.device_memory, held)

    def _uploaded(self, graph: Graph, template: Template | None, tensors: list[Tensor]) -> Shared:
        """Sends the constants that the runner lacks. Those that no other size will need are added to ``tensors``."""
        has_other_sizes = template is not None or isinstance(graph.constants, SharedConstants)
        handles, kept = [], []
        for name, constant in graph.constants.items():
            if not (held := has_other_sizes and self.graphs.held(constant)):
                tensors.append(tensor := self.from_constant(name, constant))
                if has_other_sizes and self._own_tensor(constant) is None:
                    # The cache takes the handle over, since a Tensor there would keep its client alive.
                    with self.lock, interrupts_deferred():
                        held = self.graphs.hold(constant, self.live.pop(own_handle(tensor).id))
            handles.append(held.handle if held else own_handle(tensor))
            kept += [held] if held else []
        return Shared(template, tuple(handles), kept)

    def _own_tensor(self, constant: Constant) -> Tensor | None:
        source = constant.source
        return source.tensor if isinstance(source, HeldTensor) and recorder_of(source.tensor) is self else None

    def from_constant(self, name: str, constant: Constant) -> Tensor:
        if (tensor := self._own_tensor(constant)) is not None:
            return tensor
        source = constant.source
        # A user may change a writable array between graphs, so it is left writable, and the runner does not share it.
        return self.from_array(source.view() if isinstance(source, np.ndarray) else constant.numpy(), name)

    def read(self, tensor: Tensor) -> Array:
        return self._taken(tensor, lambda handle: self.session.read(handle))

    def export(self, tensor: Tensor) -> AnyArray:
        return self._taken(tensor, lambda handle: self.session.export(handle))

    def _taken(self, tensor: Tensor, read: Callable[[TensorIr], ArrayT]) -> ArrayT:
        with self.lock:
            self.check_open(tensor)
            self._submit(more=True)
            try:
                return read(own_handle(tensor))
            except ExecutionError:
                self._forget_failed_graphs()
                raise

    def _forget_failed_graphs(self) -> None:
        """Their next replays prepare them again, since the cause, such as a lack of memory, may be temporary."""
        if self.graphs.unconfirmed:
            failed = self.session.failed_graphs(self.graphs.unconfirmed)
            self.graphs.confirm(failed=failed)
            if failed:
                self._submit(more=False)  # Frees their memory before their constants are sent again.


def queue_of(client: Client) -> OpQueue:
    return typing.cast(OpQueue, recorder_of(client))


def recorder_for(arguments: Iterable[Any], graph: Graph) -> Recorder:
    """Where a graph runs by default: on its arguments' client, else on its constants', else on a shared NumPy one."""
    held = (value.source.tensor for value in graph.constants.values() if isinstance(value.source, HeldTensor))
    for value in itertools.chain(arguments, held):
        if isinstance(value, Tensor):
            recorder = recorder_of(value)
            recorder.check_open(value)
            return recorder
    if not recorder_of(_default_client()).is_open:
        _default_client.cache_clear()
    return recorder_of(_default_client())


@functools.cache
def _default_client() -> Client:
    return Client()
