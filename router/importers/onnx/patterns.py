"""Finds an op that a model has spelled out as several, and puts the op in their place."""

from collections.abc import Collection, Mapping
from typing import TypeVar

import attrs

import ir
from ir import OpIr, TensorIr
from ir.op import stamp
from ir.passes.liveness import sole_readers, without_dead_ops

Op = TypeVar("Op", bound=OpIr)


def with_biases(ops: list[OpIr], wanted: list[int], constants: Collection[int]) -> list[OpIr]:
    """Merges each ``linear`` with the addition of a constant vector, if nothing else reads it."""
    readers, merged = sole_readers(ops, wanted), dict(enumerate(ops))
    for position, op in enumerate(ops):
        if not isinstance(op, ir.LinearOpIr) or op.bias is not None or op.out.id not in readers:
            continue
        add = ops[readers[op.out.id]]
        bias = next((tensor for tensor in add.inputs if tensor.id in constants), None)
        if isinstance(add, ir.AddOpIr) and bias is not None and bias.shape == op.out.shape[-1:]:
            merged[position] = attrs.evolve(op, bias=bias, out=add.out)
            stamp(merged[position], op.origin)
            del merged[readers[op.out.id]]
    return list(merged.values())


def with_log_softmaxes(ops: list[OpIr], wanted: list[int]) -> list[OpIr]:
    """Restores ``log_softmax``. Step by step, a log-probability near zero is rounded to zero."""
    makers = {tensor.id: op for op in ops for tensor in op.outputs}
    return without_dead_ops([_log_softmax(op, makers) or op for op in ops], wanted)


def _log_softmax(op: OpIr, makers: Mapping[int, OpIr]) -> OpIr | None:
    """The one op, if ``op`` gives ``y - log(sum(exp(y)))`` along one axis, where ``y`` is ``x - max(x)``."""

    def maker(operand: object, kind: type[Op]) -> Op | None:
        found = makers.get(operand.id) if isinstance(operand, TensorIr) else None
        return found if isinstance(found, kind) else None

    if not (
        isinstance(op, ir.SubOpIr)
        and (log := maker(op.rhs, ir.LogOpIr))
        and (total := maker(log.x, ir.SumOpIr))
        and (exp := maker(total.x, ir.ExpOpIr))
        and (shifted := maker(op.lhs, ir.SubOpIr))
        and (top := maker(shifted.rhs, ir.MaxOpIr))
        and (exp.x, top.x) == (shifted.out, shifted.lhs)
        and total.keepdim
        and top.keepdim
        and len(total.dim) == 1
        and total.dim == top.dim
    ):
        return None
    whole = ir.LogSoftmaxOpIr(top.x, total.dim[0], op.out)
    stamp(whole, op.origin)
    return whole
