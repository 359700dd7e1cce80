"""Finds a transformer's layers where an exporter has spelled them out: layer norm, GELU and attention."""

import math
from collections.abc import Callable
from typing import TypeVar

from ir import ops
from ir.builder import Builder
from ir.dim import differ, same
from ir.op import OpIr
from ir.ops.shape import Reshaping
from ir.options import AttentionModuleOptions
from ir.passes.computation import Computation
from ir.passes.liveness import sole_readers
from ir.passes.patterns import maker_of
from ir.tensor import Scalar, TensorIr

Op = TypeVar("Op", bound=OpIr)


def restore_layers(computation: Computation) -> list[OpIr]:
    """Each takes the place of its last op, and leaves the others dead. In half precision it would round differently."""
    matcher, restored = _Matcher(computation), []
    finders: dict[type[OpIr], Callable[..., TensorIr | None]]
    finders = {ops.AddOpIr: matcher.layer_norm, ops.MulOpIr: matcher.gelu, ops.MatmulOpIr: matcher.attention}
    for op in computation.ops:
        build, find = Builder(op.origin), finders.get(type(op))
        if find and not op.outputs[0].dtype.is_half and find(build, op):
            *first, last = build.ops
            restored += [*first, _giving(last, op.outputs[0])]
        else:
            restored.append(op)
    return restored


def _giving(op: OpIr, out: TensorIr) -> OpIr:
    return op.rewired(lambda tensor: out if tensor is op.outputs[0] else tensor)


def _number(operand: object) -> float | None:
    """A scalar's value, if that is a finite number."""
    value = operand.value if isinstance(operand, Scalar) else None
    return value if isinstance(value, int | float) and math.isfinite(value) else None


class _Matcher:
    """Each method takes the last op of a layer, and builds the layer if the ops before it are the rest."""

    def __init__(self, computation: Computation) -> None:
        self._makers = {tensor.id: op for op in computation.ops for tensor in op.outputs}
        self._read_once = sole_readers(computation.ops, computation.outputs)

    def layer_norm(self, build: Builder, add: ops.AddOpIr) -> TensorIr | None:
        """``y / sqrt(mean(y ** 2) + epsilon) * gamma + beta``, where ``y`` is ``x - mean(x)``."""
        if not (
            (mul := self._step(add.lhs, ops.MulOpIr))
            and (div := self._step(mul.lhs, ops.DivOpIr))
            and (root := self._step(div.rhs, ops.SqrtOpIr))
            and (shifted := self._step(root.x, ops.AddOpIr))
            and (variance := self._mean(shifted.lhs))
            and (square := self._step(variance.x, ops.PowOpIr))
            and (centred := maker_of(self._makers, div.lhs, ops.SubOpIr))
            and (mean := self._mean(centred.rhs))
            and same((centred.lhs, square.lhs, _number(square.rhs)), (mean.x, centred.out, 2))
            and (epsilon := _number(shifted.rhs) or 0) > 0
            and all(isinstance(one, TensorIr) and same(one.shape, mean.x.shape[-1:]) for one in (mul.rhs, add.rhs))
        ):
            return None
        return build(ops.LayerNormOpIr, mean.x, mul.rhs, add.rhs, epsilon)

    def gelu(self, build: Builder, half: ops.MulOpIr) -> TensorIr | None:
        """``x * (erf(x / sqrt(2)) + 1) * 0.5``."""
        if not (
            (mul := self._step(half.lhs, ops.MulOpIr))
            and (add := self._step(mul.rhs, ops.AddOpIr))
            and (erf := self._step(add.lhs, ops.ErfOpIr))
            and (div := self._step(erf.x, ops.DivOpIr))
            and same((div.lhs, _number(add.rhs), _number(half.rhs)), (mul.lhs, 1, 0.5))
            and _number(div.rhs) == half.out.dtype.numpy.type(math.sqrt(2)).item()
        ):
            return None
        return build(ops.GeluOpIr, mul.lhs, "none")

    def attention(self, build: Builder, mix: ops.MatmulOpIr) -> TensorIr | None:
        """``softmax(query @ key / divisor + bias) @ value``, where ``bias`` is made from a mask.

        Any other bias may hide a whole row with -inf, for which a softmax gives NaN and an attention gives zeros.
        """
        if not (
            (softmax := self._step(mix.lhs, ops.SoftmaxOpIr))
            and (add := self._step(softmax.x, ops.AddOpIr))
            and (div := self._step(add.lhs, ops.DivOpIr))
            and (scores := self._step(div.lhs, ops.MatmulOpIr))
            and (key := self._step(scores.rhs, ops.PermuteOpIr))
            and isinstance(add.rhs, TensorIr)
            and self._is_from_mask(add.rhs)
            and (divisor := _number(div.rhs) or 0) >= 1
            and softmax.dim == 3
            and same(scores.out.shape, add.out.shape)
            and all(one.ndim == 4 and same(one.shape[:2], mix.out.shape[:2]) for one in (*scores.inputs, mix.rhs))
            and all(differ(size, 0) for size in scores.lhs.shape[1::2])
            and same((scores.lhs.shape[3], key.out.shape[3]), (key.out.shape[2], mix.rhs.shape[2]))
        ):
            return None
        keys = build(ops.PermuteOpIr, key.x, (*key.dims[:2], key.dims[3], key.dims[2]))
        options = AttentionModuleOptions(scale=1 / divisor)
        return build(ops.AttentionOpIr, scores.lhs, keys, mix.rhs, None, add.rhs, options)

    def _is_from_mask(self, x: TensorIr) -> bool:
        """Whether ``x`` is integers or bools, cast, moved, and scaled or shifted by finite numbers."""
        while x.dtype.is_float:
            op = self._makers.get(x.id)
            if isinstance(op, ops.MulOpIr | ops.SubOpIr):
                if _number(op.lhs) is None and _number(op.rhs) is None:
                    return False
            elif not isinstance(op, ops.CastOpIr | Reshaping | ops.ExpandOpIr):
                return False
            x = op.inputs[0]
        return True

    def _step(self, operand: object, kind: type[Op]) -> Op | None:
        """The op of this kind that makes ``operand``, if nothing else needs that."""
        found = maker_of(self._makers, operand, kind)
        return found if found and found.outputs[0].id in self._read_once else None

    def _mean(self, operand: object) -> ops.MeanOpIr | None:
        mean = self._step(operand, ops.MeanOpIr)
        return mean if mean and mean.keepdim and mean.dim == (mean.x.ndim - 1,) else None
