"""Finds the ops that can be done in one loop, with nothing kept in memory between them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import attrs

from ir.op import OpIr
from ir.tensor import TensorIr


@attrs.frozen
class Fused(OpIr):
    """Stands in a plan for ``ops``, of which only the last makes anything that others read. It is never in a stream."""

    name = "fused"
    ops: tuple[OpIr, ...]
    operands: tuple[TensorIr, ...]

    @classmethod
    def of(cls, ops: Sequence[OpIr]) -> Self:
        made = {tensor.id for op in ops for tensor in op.outputs}
        operands = dict.fromkeys(tensor for op in ops for tensor in op.inputs if tensor.id not in made)
        return cls(tuple(ops), tuple(operands), origin=ops[0].origin)

    @property
    def inputs(self) -> tuple[TensorIr, ...]:
        return self.operands

    @property
    def outputs(self) -> tuple[TensorIr, ...]:
        return self.ops[-1].outputs


def chains(
    ops: Sequence[OpIr], keep: Iterable[int], follows: Callable[[OpIr], bool], leads: Callable[[OpIr], bool], most: int
) -> list[list[OpIr]]:
    """``ops`` in groups of at most ``most``, in an order in which the groups can run.

    A group's members give one shape, and only its last one's result is read elsewhere or is in ``keep``.

    Args:
        follows: Whether an op, which must work on each element alone, may be in a group.
        leads: Whether an op, such as a convolution, may start a group. A group has at most one, which reads nothing
            that the group makes.
    """
    groups: list[list[OpIr]] = []
    leaders: dict[int, OpIr] = {}
    readers: defaultdict[int, set[int | None]] = defaultdict(set, {handle: {None} for handle in keep})
    for op in reversed(ops):
        wanting = readers[op.outputs[0].id] if len(op.outputs) == 1 else set()
        group, following = next(iter(wanting)) if len(wanting) == 1 else None, follows(op)
        if group is None or len(groups[group]) + 1 >= most or groups[group][0].outputs[0].shape != op.outputs[0].shape:
            group = None
        if group is not None and following:
            groups[group].append(op)
        elif group is not None and group not in leaders and leads(op):
            leaders[group] = op
        else:
            group = len(groups)
            groups.append([op])
        for tensor in op.inputs:
            readers[tensor.id].add(group if following else None)
    return [[*group, *([leaders[index]] if index in leaders else [])][::-1] for index, group in enumerate(groups)][::-1]
