"""Finds an op that a model has spelled out as several, and puts the op in their place."""

import functools
import math
from collections.abc import Mapping
from typing import TypeVar

import attrs

from ir import ops
from ir.dim import same
from ir.op import OpIr
from ir.passes.computation import Computation, Target
from ir.passes.liveness import sole_readers, without_dead_ops
from ir.tensor import Scalar, TensorIr

Op = TypeVar("Op", bound=OpIr)


def merge_biases(computation: Computation) -> list[OpIr]:
    """Merges each ``linear`` with the addition of a constant vector, if nothing else reads it."""
    readers, merged = sole_readers(computation.ops, computation.outputs), dict(enumerate(computation.ops))
    for position, op in enumerate(computation.ops):
        if not isinstance(op, ops.LinearOpIr) or op.bias is not None or op.out.id not in readers:
            continue
        add = computation.ops[readers[op.out.id]]
        bias = next((tensor for tensor in add.inputs if tensor.id in computation.constants), None)
        if isinstance(add, ops.AddOpIr) and bias is not None and same(bias.shape, op.out.shape[-1:]):
            merged[position] = attrs.evolve(op, bias=bias, out=add.out)
            del merged[readers[op.out.id]]
    return list(merged.values())


def restore_log_softmaxes(computation: Computation) -> list[OpIr]:
    """Computed step by step, a log-probability near zero is rounded to zero."""
    makers = {tensor.id: op for op in computation.ops for tensor in op.outputs}
    return [_log_softmax(op, makers) or op for op in computation.ops]


def _log_softmax(op: OpIr, makers: Mapping[int, OpIr]) -> OpIr | None:
    """The one op, if ``op`` gives ``y - log(sum(exp(y)))`` along one axis, where ``y`` is ``x - max(x)``."""
    maker = functools.partial(maker_of, makers)
    if not (
        isinstance(op, ops.SubOpIr)
        and (log := maker(op.rhs, ops.LogOpIr))
        and (total := maker(log.x, ops.SumOpIr))
        and (exp := maker(total.x, ops.ExpOpIr))
        and (shifted := maker(op.lhs, ops.SubOpIr))
        and (top := maker(shifted.rhs, ops.MaxOpIr))
        and (exp.x, top.x) == (shifted.out, shifted.lhs)
        and total.keepdim
        and top.keepdim
        and len(total.dim) == 1
        and total.dim == top.dim
    ):
        return None
    return ops.LogSoftmaxOpIr(top.x, total.dim[0], op.out, origin=op.origin)


def restore_rms_norms(computation: Computation) -> list[OpIr]:
    """For one token of a decoder, each of the five steps takes as long to call as the whole op."""
    makers = {tensor.id: op for op in computation.ops for tensor in op.outputs}
    restored = [_rms_norm(op, makers, computation.target) or op for op in computation.ops]
    return without_dead_ops(restored, computation.outputs)


def _rms_norm(op: OpIr, makers: Mapping[int, OpIr], target: Target) -> OpIr | None:
    """The one op, if ``op`` gives ``x * rsqrt(mean(x ** 2) + eps)`` along the last axis."""
    maker = functools.partial(maker_of, makers)
    if not (
        isinstance(op, ops.MulOpIr)
        and (root := maker(op.rhs, ops.RsqrtOpIr))
        and (add := maker(root.x, ops.AddOpIr))
        and (mean := maker(add.lhs, ops.MeanOpIr))
        and (square := maker(mean.x, ops.PowOpIr))
        and isinstance(x := op.lhs, TensorIr)
        and same(square.lhs, x)
        and square.rhs == Scalar(2.0)
        and isinstance(add.rhs, Scalar)
        and isinstance(add.rhs.value, float)
        and 0 <= add.rhs.value < math.inf
        and mean.keepdim
        and mean.dim == (x.ndim - 1,)
        and not x.dtype.is_half
    ):
        return None
    norm = ops.RmsNormOpIr(x, None, x.shape[-1:], add.rhs.value, op.out, origin=op.origin)
    return norm if all(map(target.is_built_in, (norm, op, root, add, mean, square))) else None


def maker_of(makers: Mapping[int, OpIr], operand: object, kind: type[Op]) -> Op | None:
    found = makers.get(operand.id) if isinstance(operand, TensorIr) else None
    return found if isinstance(found, kind) else None
