"""Elementwise arithmetic, with PyTorch's type promotion."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ir import DType
from ir.dim import same
from router import ops
from router.importers import formulas
from router.importers.torch.table import RULES, Call, cast, full, rule, wrapped
from router.shorthands import wide
from router.tensor import Tensor


def _operands(call: Call, *values: Any) -> list[Any]:
    return [wrapped(value, DType.U8 if call.dtype is DType.BOOL else call.dtype) for value in values]


def _formula(function: Callable[..., Tensor], count: int = 1) -> Callable[..., Tensor]:
    """A rule of several ops, computed in f32 for f16 and bf16."""
    return lambda call, *values: function(*(wrapped(value, call.dtype.compute) for value in values[:count]))


def _rounding(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, x: function(x) if x.dtype.is_float else x


def _sinc(x: Tensor) -> Tensor:
    angle = ops.where(x == 0, 1, x) * math.pi
    return ops.where(x == 0, 1, ops.sin(angle) / angle)


def _erfc(x: Tensor) -> Tensor:
    """Above 1, ``1 - erf`` loses its precision. There it is ``exp(-x * x) / x`` times a smooth factor."""
    far = ops.clamp(x, 1, 30)
    t, (*terms, last) = 2 / far - 1, _erfc_factor(20 if x.dtype is DType.F64 else 10)
    factor = functools.reduce(lambda total, term: total * t + term, reversed(terms), last)
    return ops.where(x > 1, ops.exp(-far * far) * factor / far, 1 - ops.erf(x))


@functools.cache
def _erfc_factor(degree: int) -> list[Any]:
    """As a polynomial in ``2 / x - 1``, with the lowest power first."""
    sizes = 1 / np.linspace(1 / 26, 1, 2000)
    values = [math.erfc(size) * math.exp(size * size) * size for size in sizes]
    return list(map(float, np.polynomial.polynomial.polyfit(2 / sizes - 1, values, degree)))


def _copysign(x: Tensor, y: Any) -> Tensor:
    if not isinstance(y, Tensor):
        return ops.abs(x) * math.copysign(1, y)
    return ops.where((y < 0) | (ops.reciprocal(y) < 0), -ops.abs(x), ops.abs(x))


@rule("neg abs sign sqrt rsqrt reciprocal exp log log1p erf sin cos tanh relu sigmoid silu remainder maximum minimum")
@rule("tan asin acos atan atan2 sinh cosh asinh acosh atanh hypot")
def _same_name(call: Call, *values: Any) -> Tensor:
    function: Callable[..., Tensor] = getattr(ops, call.name.partition(".")[0])
    return function(*_operands(call, *values))


RULES.update(
    {
        "floor_divide": lambda call, *values: ops.floor_div(*_operands(call, *values)),
        "floor": _rounding(ops.floor),
        "ceil": _rounding(ops.ceil),
        "round.default": _rounding(ops.round),
        "trunc": _rounding(ops.trunc),
        "fmod": _formula(formulas.fmod, 2),
        "expm1": _formula(formulas.expm1),
        "log2": _formula(lambda x: ops.log(x) / math.log(2)),
        "log10": _formula(lambda x: ops.log(x) / math.log(10)),
        "exp2": _formula(lambda x: ops.pow(2.0, x)),
        "erfc": _formula(_erfc),
        "copysign": _formula(_copysign, 2),
        "sinc": _formula(_sinc),
    }
)


@rule("add sub")
def _add(call: Call, x: Any, y: Any, alpha: Any) -> Tensor:
    x, y = _operands(call, x, y)
    combine = ops.add if call.name.startswith("add") else ops.sub
    if not isinstance(alpha, Tensor) and same(alpha, 1):
        return combine(x, y)
    x, y = wide(x), wide(y)
    scaled = y * cast(alpha, call.dtype)
    return combine(x, scaled if isinstance(y, Tensor) else wrapped(scaled, call.dtype))


def _factors(call: Call, *values: Any) -> list[Any]:
    """A wider 0-d tensor scales an f16 or bf16 one as a number does: it is not rounded first."""
    if call.dtype.is_half and any(
        isinstance(one, Tensor) and not one.shape and one.dtype is not call.dtype for one in values
    ):
        return [cast(one, call.dtype.compute) for one in values]
    return _operands(call, *values)


@rule("mul")
def _mul(call: Call, x: Any, y: Any) -> Tensor:
    return ops.mul(*_factors(call, x, y))


@rule("div true_divide")
def _div(call: Call, x: Any, y: Any, rounding: str | None = None) -> Tensor:
    x, y = _factors(call, x, y)
    if rounding == "trunc":
        return ops.trunc(ops.div(x, y)) if call.dtype.is_float else ops.floor_div(x - formulas.fmod(x, y), y)
    return ops.floor_div(x, y) if rounding else ops.div(x, y)


@rule("addcmul addcdiv")
def _add_product(call: Call, x: Tensor, y: Tensor, z: Tensor, value: Any) -> Any:
    x, y, z, value = (wrapped(one, call.dtype.compute) for one in (x, y, z, value))
    return x + (ops.mul if "mul" in call.name else ops.div)(y * value, z)


@rule("lerp.Scalar")
def _lerp(call: Call, start: Tensor, end: Tensor, weight: float) -> Any:
    """From the nearer end, so that the weights 0 and 1 give the ends exactly."""
    start, end = (cast(one, call.dtype.compute) for one in (start, end))
    return (end - start) * (weight - 1) + end if abs(weight) >= 0.5 else (end - start) * weight + start


@rule("pow")
def _pow(call: Call, base: Any, exponent: Any) -> Tensor:
    return ops.pow(*_operands(call, base, cast(exponent, call.dtype)))


@rule("clamp")
def _clamp(call: Call, *values: Any) -> Tensor:
    zero_gradient_on_bounds = call.is_part_of("multi_margin_loss")
    clamp = formulas.hardtanh if zero_gradient_on_bounds else ops.clamp
    return clamp(*_operands(call, *(cast(one, call.dtype) for one in values)))


@rule("hardtanh")
def _hardtanh(call: Call, x: Tensor, low: float, high: float) -> Tensor:
    return formulas.hardtanh(x, cast(low, call.dtype), cast(high, call.dtype))


@rule("round.decimals")
def _round(call: Call, x: Tensor, decimals: int) -> Tensor:
    x, scale = cast(x, call.dtype.compute), 10.0 ** abs(decimals)
    return ops.round(x * scale) / scale if decimals >= 0 else ops.round(x / scale) * scale


@rule("xlogy special_xlog1py")
def _xlogy(call: Call, *values: Any) -> Tensor:
    """0 where ``x`` is, whatever the logarithm, unless ``y`` is NaN."""
    dtype, log = call.dtype.compute, ops.log1p if "1p" in call.name else ops.log
    x, y = (cast(one, dtype) if isinstance(one, Tensor) else full((), one, dtype) for one in values)
    finite = ops.abs(log(y)) < math.inf
    return x * log(ops.where((x != 0) | finite | ops.isnan(y), y, 0 if log is ops.log1p else 1))


@rule("logit")
def _logit(call: Call, x: Tensor, eps: float | None) -> Tensor:
    x = cast(x, call.dtype.compute)
    x = x if eps is None or eps < 0 else ops.where(x < eps, eps, ops.clamp(x, None, 1 - eps))
    return ops.log(x) - ops.log1p(-x)


@rule("native_dropout_backward")
def _masked_and_scaled(call: Call, x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return ops.mul(x, cast(mask, x.dtype) * scale)
