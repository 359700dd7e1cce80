"""Arithmetic on each element."""

import functools
from collections.abc import Callable
from typing import Any

from ir import DType
from router import ops
from router.importers.onnx.table import Node, capture, direct, number_or_tensor, rule, static, widened
from router.shorthands import cast
from router.tensor import Tensor


def binary(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """``function``, given a number in place of one operand where that is a scalar constant of the other's dtype."""

    def apply(lhs: Tensor, rhs: Tensor) -> Tensor:
        if lhs.dtype is not rhs.dtype or (capture().knows(lhs) and capture().knows(rhs)):
            return function(lhs, rhs)
        return function(number_or_tensor(lhs), number_or_tensor(rhs))

    return apply


def _folding(function: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: functools.reduce(binary(function), operands)


def _div(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Integers are rounded towards zero."""
    if lhs.dtype.is_float:
        return binary(ops.div)(lhs, rhs)
    return lhs // rhs + cast((lhs % rhs != 0) & ((lhs < 0) != (rhs < 0)), lhs.dtype)


def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.is_float and not exponent.shape and capture().knows(exponent):
        return ops.pow(base, static(exponent, "exponent").item())
    wide = base.dtype if exponent.dtype is base.dtype else DType.F64
    if base.dtype.is_integer and exponent.dtype.is_integer:
        wide = DType.I64
    return cast(cast(base, wide) ** cast(exponent, wide), base.dtype)


def _cosh(x: Tensor) -> Tensor:
    root = ops.exp(abs(x) / 2)  # exp(x) itself overflows before cosh(x) does.
    return root * 0.5 * root + ops.exp(-abs(x)) * 0.5


direct(
    Abs=ops.abs,
    Add=binary(ops.add),
    Atanh=widened(lambda x: (ops.log1p(x) - ops.log1p(-x)) * 0.5),
    Ceil=ops.ceil,
    Cos=ops.cos,
    Cosh=widened(_cosh),
    Div=_div,
    Erf=ops.erf,
    Exp=ops.exp,
    Expm1=widened(lambda x: ops.tanh(x / 2) * (ops.exp(x) + 1)),
    Floor=ops.floor,
    Log=ops.log,
    Log1p=ops.log1p,
    Max=_folding(ops.maximum),
    Mean=lambda *operands: _folding(ops.add)(*operands) / len(operands),
    Min=_folding(ops.minimum),
    Mul=binary(ops.mul),
    Neg=ops.neg,
    Pow=_pow,
    Reciprocal=ops.reciprocal,
    Round=ops.round,
    Sign=lambda x: ops.where(ops.isnan(x), x, ops.sign(x)) if x.dtype.is_float else ops.sign(x),
    Sin=ops.sin,
    Sinh=widened(lambda x: ops.tanh(x) * _cosh(x)),
    Sqrt=ops.sqrt,
    Sub=binary(ops.sub),
    Sum=_folding(ops.add),
    Tan=widened(lambda x: ops.sin(x) / ops.cos(x)),
    Tanh=ops.tanh,
)


@rule("Mod")
def mod(node: Node, lhs: Tensor, rhs: Tensor, *, fmod: int = 0) -> Tensor:
    if not fmod:
        return lhs % rhs
    if not lhs.dtype.is_float:
        return lhs - _div(lhs, rhs) * rhs
    magnitude = abs(lhs) % abs(rhs)
    return ops.where(lhs < 0, -magnitude, magnitude)


@rule("Clip")
def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if low is None and high is None:
        return x
    return ops.clamp(x, *(None if bound is None else number_or_tensor(bound) for bound in (low, high)))
