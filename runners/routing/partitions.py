"""Cuts a routed graph into sub-graphs of one runner each."""

import collections
from collections.abc import Collection, Sequence

import attrs

from ir import Graph, OpIr, TensorIr
from ir.graph_data import by_position
from runners.runner import Runner

Placed = tuple[OpIr, Runner]


@attrs.frozen
class Partition:
    """Ops that go to a runner together. They read ``constants`` and ``inputs``; later ones read ``outputs``."""

    runner: Runner
    ops: Sequence[OpIr]
    constants: tuple[TensorIr, ...]
    inputs: tuple[TensorIr, ...]
    outputs: tuple[TensorIr, ...]

    def graph(self, kind: type[Graph]) -> Graph:
        return kind(self.ops, by_position(self.constants + self.inputs), by_position(self.outputs))


def partitioned(
    placed: Sequence[Placed], constants: Collection[int], outputs: Sequence[TensorIr], default: Runner
) -> list[Partition]:
    """The partitions, in an order in which they can run. Between them they give all of ``outputs``."""
    groups = _grouped(placed) or [(default, [])]
    made = {tensor.id for _, ops in groups for op in ops for tensor in op.outputs}
    passed_on = [tensor for tensor in outputs if tensor.id not in made]  # Inputs and constants that are outputs too.
    needed = {tensor.id for tensor in outputs}
    partitions: list[Partition] = []
    for runner, ops in reversed(groups):
        own = {tensor.id: tensor for op in ops for tensor in op.outputs}
        extra = {} if partitions else {tensor.id: tensor for tensor in passed_on}
        reads = {tensor.id: tensor for op in ops for tensor in op.inputs if tensor.id not in own} | extra
        gives = (*(tensor for tensor in own.values() if tensor.id in needed), *extra.values())
        bound = tuple(tensor for tensor in reads.values() if tensor.id in constants)
        free = tuple(tensor for tensor in reads.values() if tensor.id not in constants)
        partitions.append(Partition(runner, ops, bound, free, gives))
        needed.update(reads)
    return partitions[::-1]


def _grouped(placed: Sequence[Placed]) -> list[tuple[Runner, list[OpIr]]]:
    """Groups a runner's ops by how many crossings lie before them, and puts first those that other runners wait for."""
    makers: dict[int, tuple[int, Runner]] = {}
    places, crossing = [], set()
    for op, runner in placed:
        level = 0
        for tensor in op.inputs:
            earlier, maker = makers.get(tensor.id, (0, runner))
            level = max(level, earlier + (maker is not runner))
            if maker is not runner:
                crossing.add(tensor.id)
        makers.update({tensor.id: (level, runner) for tensor in op.outputs})
        places.append((level, runner))

    groups: dict[tuple[int, bool, Runner], list[OpIr]] = collections.defaultdict(list)
    for (op, _), place in zip(reversed(placed), reversed(places), strict=True):
        awaited = any(tensor.id in crossing for tensor in op.outputs)
        if awaited:
            crossing.update(tensor.id for tensor in op.inputs if makers.get(tensor.id) == place)
        groups[place[0], not awaited, place[1]].append(op)
    return [(key[2], groups[key][::-1]) for key in sorted(groups, key=lambda key: key[:2])]
