"""Finds the ops that can be done in one loop, with nothing kept in memory between them."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import attrs

from ir.op import OpIr
from ir.passes.computation import Computation
from ir.tensor import TensorIr

_LONGEST_CHAIN = 31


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


def parts_of(op: OpIr) -> Sequence[OpIr]:
    """The ops of the stream that ``op`` stands for. Only the first can fail."""
    return op.ops if type(op) is Fused else (op,)


def fuse(computation: Computation) -> list[OpIr]:
    compiles = functools.partial(computation.target.compiles, constants=computation.constants)
    return [op for chain in _chains(computation) for op in ([Fused.of(chain)] if compiles(chain[0]) else chain)]


def _can_lead(op: OpIr, computation: Computation) -> bool:
    return computation.target.takes_epilogue(op) and computation.target.compiles(op, computation.constants)


def _chains(computation: Computation) -> list[list[OpIr]]:
    """The ops in groups, in an order in which the groups can run.

    A group's members give one shape, and only its last one's result is read elsewhere. All are fusible, except that the
    first, its leader, may be an op that takes the others as an epilogue and reads nothing that they make.
    """
    groups: list[list[OpIr]] = []
    leaders: dict[int, OpIr] = {}
    readers: defaultdict[int, set[int | None]] = defaultdict(set, {handle: {None} for handle in computation.outputs})
    for op in reversed(computation.ops):
        wanting = readers[op.outputs[0].id] if len(op.outputs) == 1 else set()
        group, fusible = next(iter(wanting)) if len(wanting) == 1 else None, computation.target.is_fusible(op)
        members = [] if group is None else groups[group]
        if not 0 < len(members) < _LONGEST_CHAIN or members[0].outputs[0].shape != op.outputs[0].shape:
            group = None
        if group is not None and fusible:
            members.append(op)
        elif group is not None and group not in leaders and _can_lead(op, computation):
            leaders[group] = op
        else:
            group = len(groups)
            groups.append([op])
        for tensor in op.inputs:
            readers[tensor.id].add(group if fusible else None)
    return [[*group, *([leaders[index]] if index in leaders else [])][::-1] for index, group in enumerate(groups)][::-1]
