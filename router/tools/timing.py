"""Times a graph: op by op, and as one optimised replay."""

import itertools
import time
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence

from ir import Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.graph_data import by_position
from ir.passes.liveness import last_uses
from router.graph_cache import without_constants
from runners.commands import Batch, Define, Forget, Run, Upload
from runners.session import Session

_MAX_RUNS, _ENOUGH_SECONDS = 5, 0.02


class Timer:
    """Keeps a graph's inputs and constants in a session. Any other value is freed at its last use."""

    def __init__(self, session: Session, graph: Graph, inputs: Mapping[str, Array]) -> None:
        self._session, self._graph = session, graph
        self._ids, self._keys = itertools.count(), itertools.count()
        constants = graph.constants.values()
        self._resident = self._fresh([*graph.inputs.values(), *(constant.ir for constant in constants)])
        arrays = itertools.chain((inputs[name] for name in graph.inputs), (constant.numpy() for constant in constants))
        for tensor, array in zip(self._resident.values(), arrays, strict=True):
            session.submit(Batch([Upload(tensor, array)]))
        session.sync()

    def each_op(self) -> Iterator[float]:
        """Goes through the graph once, and yields each op's seconds."""
        return map(self._session.time, self._in_session(self._graph.ops))

    def prepared_ops(self, chosen: Collection[int], constants: Container[int]) -> Iterator[tuple[int, float]]:
        """The seconds of each ``chosen`` op, by position, as a graph of its own that has ``constants`` bound."""
        ops = self._graph.ops[: max(chosen, default=-1) + 1]
        for index, op in enumerate(self._in_session(ops)):
            if index in chosen:
                bound = {ours for its, ours in zip(ops[index].inputs, op.inputs, strict=True) if its.id in constants}
                yield index, self._least_seconds([op], list(bound), list(set(op.inputs) - bound), op.outputs)
            self._session.submit(Batch([op]), more=True)

    def empty_replay(self) -> float:
        """The seconds that any replay takes."""
        return self._least_seconds([], [], [], [])

    def replays(self, count: int) -> Iterator[float]:
        """Prepares the graph, and yields the seconds of each of ``count`` replays."""
        graph = self._graph
        constants = tuple(self._resident[constant.ir.id] for constant in graph.constants.values())
        inputs = tuple(self._resident[tensor.id] for tensor in graph.inputs.values())
        self._session.submit(Batch([Define(key := next(self._keys), without_constants(graph), constants)]))
        for _ in range(count):
            outputs = tuple(map(self._like, graph.outputs.values()))
            yield self._session.time(Run(key, inputs, outputs))
            self._drop(outputs)
            self._session.sync()

    def _in_session(self, ops: Sequence[OpIr]) -> Iterator[OpIr]:
        """Each op on the session's handles, for the caller to run."""
        handles = dict(self._resident)
        outputs = {tensor.id for tensor in self._graph.outputs.values()} - handles.keys()
        for op, last in zip(ops, last_uses(ops, [*handles, *outputs]), strict=True):
            handles.update(self._fresh(op.outputs))
            yield op.rewired(lambda tensor: handles[tensor.id])
            self._drop(handles.pop(tensor.id) for tensor in last)
        self._drop(handles[handle] for handle in outputs & handles.keys())
        self._session.sync()

    def _least_seconds(
        self, ops: Sequence[OpIr], bound: Sequence[TensorIr], free: Sequence[TensorIr], outputs: Sequence[TensorIr]
    ) -> float:
        graph = Graph(ops, by_position([*bound, *free]), by_position(outputs))
        key, times = next(self._keys), list[float]()
        self._session.submit(Batch([Define(key, graph, tuple(bound))]), more=True)
        end = time.perf_counter() + _ENOUGH_SECONDS
        while len(times) < 2 or (len(times) < _MAX_RUNS and time.perf_counter() < end):
            times.append(self._session.time(run := Run(key, tuple(free), tuple(map(self._like, outputs)))))
            self._drop(run.outputs)
        self._session.submit(Batch([Forget(key)]), more=True)
        return min(times)

    def _like(self, tensor: TensorIr) -> TensorIr:
        return TensorIr(next(self._ids), tensor.shape, tensor.dtype)

    def _fresh(self, tensors: Iterable[TensorIr]) -> dict[int, TensorIr]:
        return {tensor.id: self._like(tensor) for tensor in tensors}

    def _drop(self, tensors: Iterable[TensorIr]) -> None:
        if dropped := [tensor.id for tensor in tensors]:
            self._session.submit(Batch((), dropped), more=True)
