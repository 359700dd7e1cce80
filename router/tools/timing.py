"""Times a graph: op by op, and as one optimised replay."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from ir import Graph, TensorIr
from ir.dtype import Array
from ir.passes.liveness import last_uses
from router.graph_cache import without_constants
from runners.commands import Batch, Define, Run, Upload
from runners.session import Session


class Timer:
    """Keeps a graph's inputs and constants in a session. Any other value is freed at its last use."""

    def __init__(self, session: Session, graph: Graph, inputs: Mapping[str, Array]) -> None:
        self._session, self._graph = session, graph
        self._ids = itertools.count()
        constants = graph.constants.values()
        self._resident = self._fresh([*graph.inputs.values(), *(constant.ir for constant in constants)])
        arrays = itertools.chain((inputs[name] for name in graph.inputs), (constant.numpy() for constant in constants))
        for tensor, array in zip(self._resident.values(), arrays, strict=True):
            session.submit(Batch([Upload(tensor, array)]))
        session.sync()

    def each_op(self) -> Iterator[float]:
        """Goes through the graph once, and yields each op's seconds."""
        handles, ops = dict(self._resident), self._graph.ops
        outputs = {tensor.id for tensor in self._graph.outputs.values()} - handles.keys()
        for op, last in zip(ops, last_uses(ops, [*handles, *outputs]), strict=True):
            handles.update(self._fresh(op.outputs))
            yield self._session.time(op.rewired(lambda tensor: handles[tensor.id]))
            self._drop(handles.pop(tensor.id) for tensor in last)
        self._drop(handles[handle] for handle in outputs)
        self._session.sync()

    def replays(self, count: int) -> Iterator[float]:
        """Prepares the graph, and yields the seconds of each of ``count`` replays."""
        graph = self._graph
        constants = tuple(self._resident[constant.ir.id] for constant in graph.constants.values())
        inputs = tuple(self._resident[tensor.id] for tensor in graph.inputs.values())
        self._session.submit(Batch([Define(0, without_constants(graph), constants)]))
        for _ in range(count):
            outputs = tuple(map(self._like, graph.outputs.values()))
            yield self._session.time(Run(0, inputs, outputs))
            self._drop(outputs)
            self._session.sync()

    def _like(self, tensor: TensorIr) -> TensorIr:
        return TensorIr(next(self._ids), tensor.shape, tensor.dtype)

    def _fresh(self, tensors: Iterable[TensorIr]) -> dict[int, TensorIr]:
        return {tensor.id: self._like(tensor) for tensor in tensors}

    def _drop(self, tensors: Iterable[TensorIr]) -> None:
        if dropped := [tensor.id for tensor in tensors]:
            self._session.submit(Batch((), dropped), more=True)
