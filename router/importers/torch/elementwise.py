"""Rarer elementwise functions, which have neither an op of ours nor a decomposition of PyTorch's."""

import math

import numpy as np

from ir import DType
from router import ops
from router.importers.torch.table import Call, cast, full, rule
from router.shorthands import expand, wide
from router.tensor import Tensor


@rule("fmax fmin")
def _unless_nan(call: Call, x: Tensor, y: Tensor) -> Tensor:
    """A tie goes to ``x``, and so does its gradient."""
    x, y = (cast(one, DType.U8 if call.dtype is DType.BOOL else call.dtype) for one in (x, y))
    wins = x >= y if call.name.startswith("fmax") else x <= y
    return ops.where(wins | ops.isnan(y) if y.dtype.is_float else wins, x, y)


@rule("signbit")
def _signbit(call: Call, x: Tensor) -> Tensor:
    """No op tells the sign of a NaN, which counts as positive."""
    x = cast(x, DType.F32) if not x.dtype.is_float else x
    return ops.logical_or(x < 0, ops.reciprocal(x) < 0)


@rule("angle")
def _angle(call: Call, x: Tensor) -> Tensor:
    x = cast(x, call.dtype)
    return ops.where(ops.isnan(x), math.nan, cast(x < 0, call.dtype) * math.pi)


@rule("gcd")
def _gcd(call: Call, x: Tensor, y: Tensor) -> Tensor:
    """Euclid's algorithm, for as many steps as the dtype's largest Fibonacci numbers take."""
    x, y = (expand(ops.abs(cast(one, call.dtype)), call.shape) for one in (x, y))
    for _ in range(math.ceil(math.log(np.iinfo(call.dtype.numpy).max, (1 + math.sqrt(5)) / 2)) + 2):
        done = ops.equal(y, 0)
        x, y = ops.where(done, x, y), x % ops.where(done, 1, y)
    return ops.abs(x)


@rule("lcm")
def _lcm(call: Call, x: Tensor, y: Tensor) -> Tensor:
    divisor = _gcd(call, x, y)
    return ops.abs(cast(x, call.dtype) // ops.where(ops.equal(divisor, 0), 1, divisor) * cast(y, call.dtype))


@rule("frexp")
def _frexp(call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    """A binary search for the exponent. Each step scales by a power of two, which is exact."""
    x, exponent = wide(x), full(x.shape, 0, DType.I32)
    is_ordinary, most = (x != 0) & (ops.abs(x) < math.inf), np.finfo(x.dtype.numpy).maxexp // 2
    for step in (most, *(most >> halvings for halvings in range(most.bit_length()))):
        large, small = is_ordinary & (ops.abs(x) >= 2.0 ** (step - 1)), is_ordinary & (ops.abs(x) < 2.0**-step)
        x = ops.where(large, x * 2.0**-step, ops.where(small, x * 2.0**step, x))
        exponent = exponent + (cast(large, DType.I32) - cast(small, DType.I32)) * step
    return x, exponent
