"""The emitted code of each elementwise op."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ir import DType
from ir.ops.quantization import QUANTIZED
from runners.numba.compiler import half, maths
from runners.numba.compiler.values import BOOL, Value, constant, intrinsic, where
from runners.numba.trigonometry import TRIGONOMETRY
from runners.numpy.activation import GELU_POLYNOMIALS
from runners.numpy.erf import ATANH_ERF


def maximum(lhs: Value, rhs: Value) -> Value:
    return where(lhs.differs(lhs), lhs, maths.max_of(lhs, rhs))


def minimum(lhs: Value, rhs: Value) -> Value:
    return where(lhs.differs(lhs), lhs, maths.min_of(lhs, rhs))


def _magnitude(x: Value) -> Value:
    return intrinsic("fabs", x) if x.dtype.kind == "f" else where(x < 0, -x, x)


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: intrinsic(name, x) if x.dtype.kind == "f" else x


def _is_within_width(count: Value) -> Value:
    """LLVM leaves a shift by any other count undefined."""
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def _right_shift(x: Value, count: Value) -> Value:
    if x.dtype.kind == "u":  # ``>>`` would take its top bit for a sign.
        return _right_shift(x.to(DType.I16.numpy), count.to(DType.I16.numpy)).to(x.dtype)
    return x >> where(_is_within_width(count), count, 8 * x.dtype.itemsize - 1)


def _erf(x: Value) -> Value:
    return maths.by_lane("erf", x) if x.dtype == maths.F64 else maths.tanh(x * maths.polynomial(x * x, ATANH_ERF))


def _gelu(approximate: str, x: Value) -> Value:
    if approximate == "none" and x.dtype == maths.F64:
        return x * (_erf(x * 0.5**0.5) / 2 + 0.5)
    return x / maths.one_plus_exp(x * maths.polynomial(x * x, GELU_POLYNOMIALS[approximate]))


def _cast(dtype: DType, x: Value) -> Value:
    return half.rounded(dtype.numpy, x) if dtype.is_half else x.to(dtype.numpy)


def _saturate(dtype: DType, x: Value) -> Value:
    """For a float that is a whole number. NaN gives the least value."""
    limits = np.iinfo(dtype.numpy)
    return maths.min_of(maths.max_of(x, limits.min), limits.max).to(DType.I32.numpy).to(dtype.numpy)


FORMULAS: dict[str, Callable[..., Value]] = {
    "add": lambda lhs, rhs: lhs | rhs if lhs.dtype == BOOL else lhs + rhs,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": functools.partial(intrinsic, "pow"),
    "maximum": maximum,
    "minimum": minimum,
    "at least": lambda x, bound: maths.max_of(bound, x),  # For a bound that is not NaN.
    "at most": lambda x, bound: maths.min_of(bound, x),
    "multiply add": maths.multiply_add,
    "neg": operator.neg,
    "abs": _magnitude,
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "sqrt": functools.partial(intrinsic, "sqrt"),
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "reciprocal": lambda x: 1 / x,
    "exp": maths.exp,
    "log": maths.log,
    "log1p": maths.log1p,
    "erf": _erf,
    "sin": functools.partial(intrinsic, "sin"),
    "cos": functools.partial(intrinsic, "cos"),
    "tanh": maths.tanh,
    **TRIGONOMETRY,
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round": _rounding("rint"),
    "equal": lambda lhs, rhs: lhs.equals(rhs),
    "not_equal": lambda lhs, rhs: lhs.differs(rhs),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": lambda lhs, rhs: lhs.to(BOOL) & rhs.to(BOOL),
    "logical_or": lambda lhs, rhs: lhs.to(BOOL) | rhs.to(BOOL),
    "logical_xor": lambda lhs, rhs: lhs.to(BOOL) ^ rhs.to(BOOL),
    "logical_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": lambda x: ~x if x.dtype == BOOL else -x - 1,
    "bitwise_left_shift": lambda x, count: where(_is_within_width(count), x << count, 0),
    "bitwise_right_shift": _right_shift,
    "isnan": lambda x: x.differs(x),
    "isinf": lambda x: _magnitude(x).equals(math.inf) if x.dtype.kind == "f" else constant(False, BOOL),
    "where": where,
    "relu": lambda x: maths.max_of(0, x),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "sigmoid": lambda x: 1 / (1 + maths.exp(-x)),
    "log_sigmoid": lambda x: maths.min_of(0, x) - maths.log1p(maths.exp(-_magnitude(x))),
    "hard_sigmoid": lambda x, alpha, beta: maths.min_of(1, maths.max_of(0, x * alpha + beta)),
    "silu": lambda x: x / maths.one_plus_exp(-x),
    **{f"gelu {form}": functools.partial(_gelu, form) for form in GELU_POLYNOMIALS},
    **{f"cast {dtype}": functools.partial(_cast, dtype) for dtype in DType},
    **{f"saturate {dtype}": functools.partial(_saturate, dtype) for dtype in QUANTIZED},
}
"""These names are all that a stream can put into generated code."""
