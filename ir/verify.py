"""Checks that a graph is well formed."""

from collections.abc import Iterable

from ir.dim import same
from ir.errors import InvalidOpError, check_type
from ir.graph_data import Constant, GraphData
from ir.op import OpIr, schema_of
from ir.ops.selection import AsSizeOpIr
from ir.readings import check_known, defined_dims, readings
from ir.tensor import TensorIr
from ir.unknown import Unknown


def verify(graph: GraphData) -> None:
    """Raises ``InvalidOpError`` unless each tensor is defined once, before its uses, and each op is valid."""
    check_type(graph, GraphData, "a graph is an ir.Graph, from capture or ir.load")
    known: dict[int, TensorIr] = {}
    dims = {reading.dim.name: reading.dim for reading in readings(graph.inputs)}
    check_known(dims | graph.data_dims, graph.conditions)
    _define(known, graph.inputs.values(), "an input")
    _define(known, (constant.ir for constant in graph.constants.values()), "a constant")
    for index, op in enumerate(graph.ops):
        where = f"op {index} ({op.name})"
        _use(known, op.inputs, where)
        if type(op) is AsSizeOpIr:
            dims |= defined_dims([op], dims)
        check_known(dims, schema_of(type(op)).options(op))
        verify_op(op)
        _define(known, op.outputs, where)
    _use(known, graph.outputs.values(), "an output")
    _use(known, (value.ir for value in graph.stored.values()), "a stored value")
    _use(known, graph.state.values(), "a state's next value")
    for name, next_value in graph.state.items():
        verify_state(name, graph.constants.get(name), next_value)
    for tree, names in ((graph.parameters, graph.inputs), (graph.result, graph.outputs)):
        if tree.leaf_count != len(names):
            raise InvalidOpError(f"the graph's nesting has {tree.leaf_count} places for the tensors {list(names)}")


def verify_op(op: OpIr) -> None:
    """Raises ``InvalidOpError`` unless ``op`` equals what its ``create`` returns for its inputs and options."""
    check_type(op, OpIr, "an op is an OpIr, from its class's create")
    if isinstance(op, Unknown):
        return
    ids = iter([tensor.id for tensor in op.outputs])
    expected = op.create(*schema_of(type(op)).arguments(op), lambda: next(ids, -1))
    if not same(expected, op):
        raise op.invalid(f"its rule gives {expected!r}, but the op is {op!r}")


def verify_state(name: str, start: Constant | None, next_value: TensorIr) -> None:
    """Raises ``InvalidOpError`` unless the state has a start value, and keeps its shape and dtype."""
    if start is None:
        raise InvalidOpError(f"the state {name!r} needs a constant of that name, as its start value")
    if (start.shape, start.dtype) != (next_value.shape, next_value.dtype):
        raise InvalidOpError(f"the state {name!r} starts as {start.ir}, but its next value is {next_value}")


def _define(known: dict[int, TensorIr], tensors: Iterable[TensorIr], where: str) -> None:
    for tensor in tensors:
        if tensor.id in known:
            raise InvalidOpError(f"{where} defines handle {tensor.id} a second time")
        known[tensor.id] = tensor


def _use(known: dict[int, TensorIr], tensors: Iterable[TensorIr], where: str) -> None:
    for tensor in tensors:
        made = known.get(tensor.id)
        if made is None:
            raise InvalidOpError(f"{where} uses handle {tensor.id} before it is defined")
        if made is not tensor and not same(made, tensor):
            raise InvalidOpError(f"{where} uses handle {tensor.id} as {tensor}, but it is {made}")
