"""Elementwise arithmetic and activations, with PyTorch's type promotion."""

import math
from collections.abc import Callable
from typing import Any

from ir import DType
from router import ops
from router.importers.torch.table import RULES, Call, cast, rule
from router.tensor import Tensor


def _operands(call: Call, *values: Any) -> list[Any]:
    return [cast(value, DType.U8 if call.dtype is DType.BOOL else call.dtype) for value in values]


def _direct(function: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    return lambda call, *values: function(*_operands(call, *values[:count]))


def _formula(function: Callable[..., Tensor], count: int = 1) -> Callable[..., Tensor]:
    """A rule of several steps, between which half types are not rounded."""
    return lambda call, *values: function(*(cast(value, call.dtype.compute) for value in values[:count]))


def _rounding(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, x: function(x) if x.dtype.is_float else x


def _trunc(x: Tensor) -> Tensor:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x))


def _expm1(x: Tensor) -> Tensor:
    return ops.tanh(x * 0.5) * (ops.exp(x) + 1)  # Unlike exp(x) - 1, accurate near 0.


def _fmod(x: Tensor, y: Any) -> Tensor:
    return ops.remainder(ops.abs(x), abs(y)) * ops.sign(x)


def _copysign(x: Tensor, y: Any) -> Tensor:
    if not isinstance(y, Tensor):
        return ops.abs(x) * math.copysign(1, y)
    return ops.where((y < 0) | (ops.reciprocal(y) < 0), -ops.abs(x), ops.abs(x))


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    """Without the squares, which could overflow."""
    long, short = ops.maximum(ops.abs(x), ops.abs(y)), ops.minimum(ops.abs(x), ops.abs(y))
    ratio = ops.where(ops.equal(long, short), 1.0, short / long)
    return long * ops.sqrt(ratio * ratio + 1)


def _asinh(x: Tensor) -> Tensor:
    size = ops.abs(x)
    inverse = ops.reciprocal(size)
    return ops.log1p(size + size / (ops.sqrt(inverse * inverse + 1) + inverse)) * ops.sign(x)


def _atan(x: Tensor) -> Tensor:
    """Newton's method on ``sin(a) - x·cos(a)``, whose error is cubed at each step."""
    x = ops.clamp(x, -1e18, 1e18)
    angle = x / (ops.abs(x) + 1) * (math.pi / 2)
    for _ in range(3):
        sin, cos = ops.sin(angle), ops.cos(angle)
        angle = angle - (sin - x * cos) / (cos + x * sin)
    return angle


def atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = _atan(ops.where(ops.equal(y, 0), y, y / x))
    turned = ops.where(ops.reciprocal(y) < 0, angle - math.pi, angle + math.pi)
    return ops.where((x < 0) | (ops.reciprocal(x) < 0), turned, angle)


for _name in ("neg", "abs", "sign", "sqrt", "rsqrt", "reciprocal", "exp", "log", "log1p", "erf", "sin", "cos"):
    RULES[_name] = _direct(getattr(ops, _name), 1)
for _name in ("tanh", "relu", "sigmoid", "silu"):
    RULES[_name] = _direct(getattr(ops, _name), 1)
for _name in ("mul", "pow", "remainder", "maximum", "minimum"):
    RULES[_name] = _direct(getattr(ops, _name), 2)
RULES.update(
    {
        "clamp": _direct(ops.clamp, 3),
        "hardtanh": _direct(ops.clamp, 3),
        "floor_divide": _direct(ops.floor_div, 2),
        "floor": _rounding(ops.floor),
        "ceil": _rounding(ops.ceil),
        "round.default": _rounding(ops.round),
        "trunc": _rounding(_trunc),
        "fmod": _formula(_fmod, 2),
        "expm1": _formula(_expm1),
        "log2": _formula(lambda x: ops.log(x) / math.log(2)),
        "log10": _formula(lambda x: ops.log(x) / math.log(10)),
        "exp2": _formula(lambda x: ops.pow(2.0, x)),
        "tan": _formula(lambda x: ops.sin(x) / ops.cos(x)),
        "sinh": _formula(lambda x: (_expm1(x) - _expm1(-x)) * 0.5),
        "cosh": _formula(lambda x: (ops.exp(x) + ops.exp(-x)) * 0.5),
        "erfc": _formula(lambda x: 1 - ops.erf(x)),
        "hypot": _formula(_hypot, 2),
        "copysign": _formula(_copysign, 2),
        "asinh": _formula(_asinh),
        "acosh": _formula(lambda x: ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))),
        "atanh": _formula(lambda x: (ops.log1p(x) - ops.log1p(-x)) * 0.5),
        "atan": _formula(_atan),
        "atan2": _formula(atan2, 2),
        "asin": _formula(lambda x: _atan(x * ops.rsqrt((1 - x) * (1 + x)))),
        "acos": _formula(lambda x: _atan(ops.sqrt((1 - x) / (1 + x))) * 2),
        "hardsigmoid": _formula(lambda x: ops.clamp(x + 3, 0, 6) / 6),
        "hardswish": _formula(lambda x: x * ops.clamp(x + 3, 0, 6) / 6),
    }
)


@rule("add sub")
def _add(call: Call, x: Any, y: Any, alpha: Any) -> Tensor:
    x, y, alpha = _operands(call, x, y, alpha)
    combine = ops.add if call.node.target.__name__.startswith("add") else ops.sub
    return combine(x, y if alpha == 1 else y * alpha)


@rule("div")
def _div(call: Call, x: Any, y: Any, rounding: str | None = None) -> Tensor:
    x, y = _operands(call, x, y)
    if rounding == "trunc":
        return _trunc(ops.div(x, y)) if call.dtype.is_float else ops.floor_div(x - _fmod(x, y), y)
    return ops.floor_div(x, y) if rounding else ops.div(x, y)


@rule("round.decimals")
def _round(call: Call, x: Tensor, decimals: int) -> Tensor:
    x, scale = cast(x, call.dtype.compute), 10.0 ** abs(decimals)
    return ops.round(x * scale) / scale if decimals >= 0 else ops.round(x / scale) * scale


@rule("gelu")
def _gelu(call: Call, x: Tensor, approximate: Any) -> Tensor:
    return ops.gelu(x, approximate)


@rule("leaky_relu")
def _leaky_relu(call: Call, x: Tensor, slope: float) -> Tensor:
    return ops.leaky_relu(x, slope)


@rule("elu")
def _elu(call: Call, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    x = cast(x, call.dtype.compute)
    return ops.where(x > 0, x * scale, _expm1(ops.minimum(x, 0) * input_scale) * (alpha * scale))


@rule("_softmax")
def _softmax(call: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    return ops.softmax(cast(x, call.dtype), dim)


@rule("_log_softmax")
def _log_softmax(call: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    return ops.log_softmax(cast(x, call.dtype), dim)
