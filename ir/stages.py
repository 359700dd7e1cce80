"""Cuts a graph whose sizes depend on data into graphs whose sizes do not, at the places where a size must be read."""

from collections.abc import Sequence

import attrs

from ir.binding import SharedConstants
from ir.builder import temporary_handle
from ir.dim import Condition, Dim, dims_in
from ir.dtype import DType
from ir.graph import Graph
from ir.graph_data import by_position
from ir.op import OpIr
from ir.ops.selection import AsSizeOpIr
from ir.readings import defining_ops
from ir.tensor import TensorIr


class StageGraph(Graph):
    """The graph of a stage. Whoever replays it reads the sizes."""

    __slots__ = ()


@attrs.frozen
class Stage:
    """One replay. Its inputs and outputs are handles of the whole graph.

    Attributes:
        carriers: By handle, the inputs that have no elements, and are there for their shapes to give a size its value.
        defining: The ops whose sizes can be read after it, from their inputs, which are among its outputs.
        checking: The other ``as_size`` ops. Nothing may use their results, so those are outputs, to be read.
        later: The handles that are still needed after it.
    """

    graph: StageGraph
    carriers: dict[int, TensorIr]
    defining: list[AsSizeOpIr]
    checking: list[AsSizeOpIr]
    later: frozenset[int]


def stages_of(graph: Graph) -> list[Stage]:
    """The stages in order. A graph with no ``as_size`` has none.

    Each size is read as early as it can be, so that there are few stages. Each op runs as late as it can.
    """
    if isinstance(graph, StageGraph) or AsSizeOpIr not in map(type, graph.ops):
        return []
    defining = defining_ops(graph.ops, graph.dims)
    known_from = _first_stages(graph, defining)
    readings: list[list[AsSizeOpIr]] = [[] for _ in range(max(known_from.values(), default=0) + 1)]
    for name, op in defining.items():
        readings[known_from[name] - 1].append(op)
    conditions: list[list[Condition]] = [[] for _ in readings]
    for condition in graph.conditions:
        conditions[max(map(known_from.__getitem__, dims_in(condition)), default=0)].append(condition)

    skipped, given = set(map(id, defining.values())), {tensor.id for tensor in graph.inputs.values()}
    later = {tensor.id: tensor for tensor in graph.outputs.values()}
    stages = []
    for number, ops in reversed(list(enumerate(_ops_by_stage(graph, readings)))):
        checking = [op for op in ops if isinstance(op, AsSizeOpIr) and id(op) not in skipped]
        read = {tensor.id: tensor for tensor in (*(op.x for op in readings[number]), *(op.out for op in checking))}
        part, carriers = _part(graph, ops, conditions[number], later | read)
        stages.append(Stage(part, carriers, readings[number], checking, frozenset(later)))
        made = {tensor.id for tensor in part.outputs.values()}
        later = {handle: tensor for handle, tensor in (later | read).items() if handle not in made}
        later |= {tensor.id: tensor for tensor in part.inputs.values() if tensor.id not in given | carriers.keys()}
    return stages[::-1]


def _first_stages(graph: Graph, defining: dict[str, AsSizeOpIr]) -> dict[str, int]:
    """The first stage in which each named size is known."""
    sizes, values = dict.fromkeys(graph.dims, 0), dict[int, int]()
    names = {id(op): name for name, op in defining.items()}
    for op in graph.ops:
        first = max((values.get(tensor.id, 0) for tensor in op.inputs), default=0)
        if id(op) in names:
            sizes[names[id(op)]] = first + 1
        first = max([first, *(sizes[name] for name in dims_in(op))])
        values.update({tensor.id: first for tensor in op.outputs})
    return sizes


def _made_of_constants(graph: Graph) -> set[int]:
    """Each stage makes those of these handles that it needs, so that it can still fold and pack its weights."""
    handles = {constant.ir.id for constant in graph.constants.values()}
    for op in graph.ops:
        if all(tensor.id in handles for tensor in op.inputs) and not isinstance(op, AsSizeOpIr) and not dims_in(op):
            handles.update(tensor.id for tensor in op.outputs)
    return handles


def _ops_by_stage(graph: Graph, readings: Sequence[Sequence[AsSizeOpIr]]) -> list[list[OpIr]]:
    """The last stage also has the ops that nothing needs, since binding their sizes may be a check."""
    last, repeatable = len(readings) - 1, _made_of_constants(graph)
    needed_in: dict[int, set[int]] = {tensor.id: {last} for tensor in graph.outputs.values()}
    for number, ops in enumerate(readings):
        for reading in ops:
            needed_in.setdefault(reading.x.id, set()).add(number)
    found: list[list[OpIr]] = [[] for _ in readings]
    defining = {id(op) for ops in readings for op in ops}
    for op in reversed(graph.ops):
        numbers = {number for tensor in op.outputs for number in needed_in.get(tensor.id, ())}
        if not numbers and id(op) in defining:
            continue
        numbers = numbers or {last}
        for number in numbers if all(tensor.id in repeatable for tensor in op.outputs) else [min(numbers)]:
            found[number].append(op)
            for tensor in op.inputs:
                needed_in.setdefault(tensor.id, set()).add(number)
    return [ops[::-1] for ops in found]


def _part(
    graph: Graph, ops: Sequence[OpIr], conditions: Sequence[Condition], wanted: dict[int, TensorIr]
) -> tuple[StageGraph, dict[int, TensorIr]]:
    """The graph of ``ops``, which gives what it can of ``wanted``, and its carriers."""
    used = {tensor.id: tensor for op in ops for tensor in op.inputs}
    passed = {tensor.id: tensor for tensor in graph.inputs.values() if tensor.id in wanted}
    constants = {name: one for name, one in graph.constants.items() if one.ir.id in used or one.ir.id in wanted}
    made = {tensor.id for op in ops for tensor in op.outputs} | {one.ir.id for one in constants.values()}
    inputs = [tensor for handle, tensor in (used | passed).items() if handle not in made]
    plain = {size.name for tensor in inputs for size in tensor.shape if type(size) is Dim}
    lacking = [dim for name, dim in dims_in(ops, conditions, inputs).items() if name not in plain]
    carriers = [TensorIr(temporary_handle(), (0, dim), DType.BOOL) for dim in lacking]
    part = StageGraph(
        ops,
        by_position([*inputs, *carriers]),
        by_position(tensor for handle, tensor in wanted.items() if handle in made or handle in passed),
        SharedConstants(constants),
        conditions=tuple(conditions),
        max_memory=graph.max_memory,
    )
    return part, {carrier.id: carrier for carrier in carriers}
