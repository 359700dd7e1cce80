"""Extracts a few ops of a graph as a standalone graph."""

from collections.abc import Callable, Sequence

from ir import Constant, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.passes.renumber import renumbered
from ir.tree import unique_name


def external_inputs(ops: Sequence[OpIr]) -> list[TensorIr]:
    made = {tensor.id for op in ops for tensor in op.outputs}
    return list({tensor.id: tensor for op in ops for tensor in op.inputs if tensor.id not in made}.values())


def extract(graph: Graph, ops: Sequence[OpIr], outputs: Sequence[TensorIr], value_of: Callable[[int], Array]) -> Graph:
    """``ops`` of ``graph``, with the values that they read and the values that ``outputs`` should have.

    What was not a constant becomes an input with a default, since a runner would fold the ops away if all were.
    """
    constant_names = {constant.ir.id: name for name, constant in graph.constants.items()}
    input_names = {tensor.id: name for name, tensor in graph.inputs.items()}
    constants: dict[str, Constant] = {}
    defaults: dict[str, Constant] = {}
    for tensor in external_inputs(ops):
        value = Constant(tensor, value_of(tensor.id))
        if tensor.id in constant_names:
            constants[constant_names[tensor.id]] = value
        else:
            defaults[unique_name(input_names.get(tensor.id, "input"), {*defaults, *graph.constants})] = value
    names = ["output"] if len(outputs) == 1 else [f"output.{position}" for position in range(len(outputs))]
    expected = {name: Constant(tensor, value_of(tensor.id)) for name, tensor in zip(names, outputs, strict=True)}
    inputs = {name: value.ir for name, value in defaults.items()}
    return renumbered(
        Graph(ops, inputs, dict(zip(names, outputs, strict=True)), constants, expected=expected, defaults=defaults)
    )
