"""Elementwise arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

from ir import DType
from router import ops
from router.importers import formulas
from router.importers.onnx.table import Node, direct, number_or_tensor, recorder, rule, static
from router.importers.rules import widened
from router.shorthands import cast, reshape
from router.tensor import Tensor


def binary(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """``function``, given a number in place of one operand where that is a scalar constant of the other's dtype."""

    def apply(lhs: Tensor, rhs: Tensor) -> Tensor:
        if lhs.dtype is not rhs.dtype or (recorder().follows(lhs) and recorder().follows(rhs)):
            return function(lhs, rhs)
        return function(number_or_tensor(lhs), number_or_tensor(rhs))

    return apply


def _variadic(function: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: functools.reduce(binary(function), operands)


def _are_named_sizes(*operands: Tensor) -> bool:
    is_signed = operands[0].dtype in (DType.I32, DType.I64)
    return is_signed and all(map(recorder().follows, operands)) and not all(map(recorder().knows, operands))


def _div(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Integers are rounded towards zero."""
    if lhs.dtype.is_float:
        return binary(ops.div)(lhs, rhs)
    if _are_named_sizes(lhs, rhs):  # This form makes a far shorter expression.
        quotient = ops.maximum(lhs, 0) // abs(rhs) - ops.maximum(-lhs, 0) // abs(rhs)
        return ops.where(rhs < 0, -quotient, quotient)
    return lhs // rhs + cast((lhs % rhs != 0) & ((lhs < 0) != (rhs < 0)), lhs.dtype)


def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.is_float and not exponent.shape and recorder().knows(exponent):
        return ops.pow(base, static(exponent, "exponent").item())
    wide = base.dtype if exponent.dtype is base.dtype else DType.F64
    if base.dtype.is_integer and exponent.dtype.is_integer:
        wide = DType.I64
    return cast(cast(base, wide) ** cast(exponent, wide), base.dtype)


def _sum(*operands: Tensor) -> Tensor:
    total = _variadic(ops.add)
    return (widened(total) if len(operands) > 2 else total)(*operands)


direct(
    Abs=ops.abs,
    Acos=ops.acos,
    Acosh=ops.acosh,
    Add=binary(ops.add),
    Asin=ops.asin,
    Asinh=ops.asinh,
    Atanh=ops.atanh,
    Ceil=ops.ceil,
    Cos=ops.cos,
    Cosh=ops.cosh,
    Div=_div,
    Erf=ops.erf,
    Exp=ops.exp,
    Expm1=widened(formulas.expm1),
    Floor=ops.floor,
    Log=ops.log,
    Log1p=ops.log1p,
    Max=_variadic(ops.maximum),
    Mean=widened(lambda *operands: _sum(*operands) / len(operands)),
    Min=_variadic(ops.minimum),
    Mul=binary(ops.mul),
    Neg=ops.neg,
    Pow=_pow,
    Reciprocal=ops.reciprocal,
    Round=ops.round,
    Sign=lambda x: ops.where(ops.isnan(x), x, ops.sign(x)) if x.dtype.is_float else ops.sign(x),
    Sin=ops.sin,
    Sinh=ops.sinh,
    Sqrt=ops.sqrt,
    Sub=binary(ops.sub),
    Sum=_sum,
    Tan=ops.tan,
    Tanh=ops.tanh,
)


@rule("Mod")
def mod(node: Node, lhs: Tensor, rhs: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod and _are_named_sizes(lhs, rhs):
        return lhs - _div(lhs, rhs) * rhs
    return formulas.fmod(lhs, rhs) if fmod else lhs % rhs


@rule("Clip")
def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if low is None and high is None:
        return x
    bounds = [None if one is None else number_or_tensor(one if x.ndim else reshape(one, ())) for one in (low, high)]
    return ops.clamp(x, *bounds)
