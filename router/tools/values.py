"""The values of a graph's ops: stored ones where it has them, and computed ones elsewhere."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from ir import Constant, Graph, TensorIr
from ir.dtype import Array
from ir.graph import check_graph
from ir.text import Printer
from ir.unknown import StandIn
from router.client import Client
from router.tools.inputs import complete_inputs
from router.tools.measuring import measured
from router.tools.selection import Positions, positions
from router.tools.stepping import Progress, Stepper, needed_ops, run_op, stored_values
from runners.specs import RunnerLike


class Value(NamedTuple):
    """A result of the op at ``position``, and whether it was stored rather than computed."""

    position: int
    tensor: TensorIr
    array: Array
    is_stored: bool


def values(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    *,
    ops: Positions | None = None,
    scope: str | None = None,
    runner: RunnerLike = "numpy",
) -> dict[str, Array]:
    """The results of some ops, or of all, by the names that the printed graph gives them, such as ``"%4"``.

    Stored values are used where the graph has them, unless ``inputs`` replaces its own. Of the rest, only what the
    chosen ops need is computed. Inputs that are not given, and have no default, are random.

    Args:
        ops: Positions in ``graph.ops``.
        scope: A glob over scopes, such as ``"layer1/0"`` or ``"encoder.layer.*.attention"``. With ``ops``, an op must
            meet both.
    """
    check_graph("values", graph)
    graph = measured(graph, inputs)
    tensors = [tensor for index in positions(graph, ops, scope) for tensor in graph.ops[index].outputs]
    printer = Printer(graph)
    return {printer.name(value.tensor): value.array for value in each_value(graph, inputs, tensors, runner, held=True)}


def each_value(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    tensors: Sequence[TensorIr] | None = None,
    runner: RunnerLike = "numpy",
    *,
    held: bool = False,
    progress: Progress | None = None,
) -> Iterator[Value]:
    """Yields each of ``tensors``, or every op's results, in the order of the ops. Only live tensors are in memory.

    Args:
        held: Whether the caller keeps them all, so that they count against the graph's memory limit.
    """
    made = {tensor.id: (index, tensor) for index, op in enumerate(graph.ops) for tensor in op.outputs}
    wanted = made.keys() if tensors is None else made.keys() & {tensor.id for tensor in tensors}
    stored = _stand_in_results(graph) | stored_values(graph, inputs)
    needed = needed_ops(graph, wanted - stored.keys(), stored)
    outputs = {str(handle): made[handle][1] for handle in wanted - stored.keys()} if held else {}
    part = attrs.evolve(graph, ops=[graph.ops[index] for index in needed], outputs=outputs)
    stepper = Stepper(graph, complete_inputs(graph, inputs, part=part), progress=progress, stored=stored, only=needed)

    def computed() -> Iterator[Value]:
        with Client(runner) as client:
            for index, op, arrays in stepper:
                stepper.store(op, run_op(client, op, arrays))
                for tensor in op.outputs:
                    if tensor.id in wanted and tensor.id not in stored:
                        yield Value(index, tensor, stepper[tensor.id], False)

    read = (
        Value(*made[handle], stored[handle].numpy(), True) for handle in made if handle in stored and handle in wanted
    )
    order = {handle: place for place, handle in enumerate(made)}
    return heapq.merge(read, computed(), key=lambda value: order[value.tensor.id])


def _stand_in_results(graph: Graph) -> dict[int, Constant]:
    constants = {constant.ir.id: constant for constant in graph.constants.values()}
    pairs = (pair for op in graph.ops if isinstance(op, StandIn) for pair in zip(op.outs, op.results, strict=True))
    return {out.id: constants[result.id] for out, result in pairs if result.id in constants}
