"""Replays a graph whose sizes depend on data: it runs up to a size, reads it, and goes on."""

from collections.abc import Callable, Sequence

import numpy as np

from ir import AsSizeOpIr, Graph, TensorIr, verify
from ir.binding import bound, sizes_from
from ir.dim import evaluate
from ir.stages import Stage, stages_of
from router.errors import CaptureError
from router.graph_cache import once_per_graph
from router.recorder import Recorder, read_size
from router.tensor import Tensor, own_handle

Replay = Callable[[Graph, tuple[TensorIr, ...], Graph, int], tuple[Tensor, ...]]


@once_per_graph
def cached_stages(graph: Graph) -> list[Stage]:
    if AsSizeOpIr in map(type, graph.ops):
        verify(graph)
    return stages_of(graph)


def replay_in_stages(
    recorder: Recorder, replay: Replay, graph: Graph, stages: Sequence[Stage], inputs: tuple[TensorIr, ...]
) -> tuple[Tensor, ...]:
    """``replay`` takes a stage's graph, its inputs, ``graph``, and the bytes that earlier results still take."""
    sizes = sizes_from(graph, {name: x.shape for name, x in zip(graph.inputs, inputs, strict=True)})
    given = {tensor.id: x for tensor, x in zip(graph.inputs.values(), inputs, strict=True)}
    values: dict[int, Tensor] = {}
    for stage in stages:
        held = sum(own_handle(tensor).nbytes for tensor in values.values())
        for handle, carrier in stage.carriers.items():
            values[handle] = recorder.from_array(np.empty([evaluate(one, sizes) for one in carrier.shape], bool), None)
        handles = tuple(
            [given.get(tensor.id) or own_handle(values[tensor.id]) for tensor in stage.graph.inputs.values()]
        )
        try:
            made = [tensor.id for tensor in stage.graph.outputs.values()]
            values.update(zip(made, replay(stage.graph, handles, graph, held), strict=True))
        except CaptureError:
            bound(graph, sizes)  # The same refusal, with the op's number in the whole graph.
            raise
        counts, checks = [values[op.x.id] for op in stage.defining], [values[op.out.id] for op in stage.checking]
        values = {handle: tensor for handle, tensor in values.items() if handle in stage.later}
        sizes |= {str(op.size): read_size(op, x) for op, x in zip(stage.defining, counts, strict=True)}
        for check in checks:
            check.numpy()
    return tuple([values[tensor.id] for tensor in graph.outputs.values()])
