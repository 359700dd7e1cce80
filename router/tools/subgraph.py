"""Extracts some ops of a graph as a standalone graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from ir import Constant, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.graph import check_graph
from ir.passes.renumber import renumbered
from ir.tree import unique_name
from router.tools.inputs import complete_inputs
from router.tools.measuring import measured
from router.tools.selection import Positions, positions
from router.tools.stepping import Progress, stored_values
from router.tools.values import each_value


def extract(
    graph: Graph, inputs: Mapping[str, Any] | None = None, *, ops: Positions | None = None, scope: str | None = None
) -> Graph:
    """Some ops as a graph of their own, which ``check`` can hold any runner to. The arguments are those of ``values``.

    What the ops read from the rest of the graph becomes an input, whose default is its real value. What the rest
    reads, or nothing does, becomes an output, with its real value as ``expected``.
    """
    check_graph("extract", graph)
    return part_of(measured(graph, inputs), inputs, positions(graph, ops, scope))


def part_of(
    graph: Graph, inputs: Mapping[str, Any] | None, chosen: Sequence[int], progress: Progress | None = None
) -> Graph:
    ops, inside = [graph.ops[index] for index in chosen], set(chosen)
    outside = {tensor.id for index, op in enumerate(graph.ops) if index not in inside for tensor in op.inputs}
    internal = {tensor.id for op in ops for tensor in op.inputs} - outside - {out.id for out in graph.outputs.values()}
    made = [tensor for op in ops for tensor in op.outputs]
    outputs = [tensor for tensor in made if tensor.id not in internal]
    arrays = complete_inputs(graph, inputs, part=attrs.evolve(graph, ops=[], outputs={}))
    known = {tensor.id: arrays[name] for name, tensor in graph.inputs.items()}
    wanted = each_value(graph, arrays, [*external_inputs(ops), *outputs], held=True, progress=progress)
    known |= {value.tensor.id: value.array for value in wanted}
    stored = stored_values(graph, arrays).keys() & graph.stored
    part = _cut_out(graph, ops, outputs, known.__getitem__)
    kept = {tensor.id: graph.stored[tensor.id] for tensor in made if tensor.id in stored}
    return renumbered(attrs.evolve(part, stored=kept, max_memory=graph.max_memory))


def subgraph(graph: Graph, ops: Sequence[OpIr], outputs: Sequence[TensorIr], value_of: Callable[[int], Array]) -> Graph:
    """``ops`` of ``graph``, with the values that they read and the values that ``outputs`` should have."""
    return renumbered(_cut_out(graph, ops, outputs, value_of))


def reproducer(graph: Graph, op: OpIr, inputs: Sequence[Array], outputs: Sequence[Array]) -> Graph:
    values = {tensor.id: array for tensor, array in zip(op.inputs + op.outputs, [*inputs, *outputs], strict=True)}
    return subgraph(graph, [op], op.outputs, values.__getitem__)


def external_inputs(ops: Sequence[OpIr]) -> list[TensorIr]:
    made = {tensor.id for op in ops for tensor in op.outputs}
    return list({tensor.id: tensor for op in ops for tensor in op.inputs if tensor.id not in made}.values())


def _cut_out(graph: Graph, ops: Sequence[OpIr], outputs: Sequence[TensorIr], value_of: Callable[[int], Array]) -> Graph:
    """What was not a constant becomes an input with a default, since a runner would fold the ops away if all were."""
    constant_names = {constant.ir.id: name for name, constant in graph.constants.items()}
    input_names = {tensor.id: name for name, tensor in graph.inputs.items()}
    constants: dict[str, Constant] = {}
    defaults: dict[str, Constant] = {}
    taken = set(graph.constants)
    for tensor in external_inputs(ops):
        if (name := constant_names.get(tensor.id)) is not None:
            constants[name] = Constant(tensor, graph.constants[name].numpy())
        else:
            taken.add(name := unique_name(input_names.get(tensor.id, "input"), taken))
            defaults[name] = Constant(tensor, value_of(tensor.id))
    names = ["output"] if len(outputs) == 1 else [f"output.{position}" for position in range(len(outputs))]
    expected = {name: Constant(tensor, value_of(tensor.id)) for name, tensor in zip(names, outputs, strict=True)}
    inputs = {name: value.ir for name, value in defaults.items()}
    return Graph(ops, inputs, dict(zip(names, outputs, strict=True)), constants, expected=expected, defaults=defaults)
