"""The emitted code of each elementwise op."""

import functools
import math
import operator
from collections.abc import Callable

from ir import DType
from runners.numba.compiler import maths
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


def _erf(x: Value) -> Value:
    return maths.by_lane("erf", x) if x.dtype == maths.F64 else maths.tanh(x * maths.polynomial(x * x, ATANH_ERF))


def _gelu(approximate: str, x: Value) -> Value:
    if approximate == "none" and x.dtype == maths.F64:
        return x * (_erf(x * 0.5**0.5) / 2 + 0.5)
    return x / (1 + maths.exp(x * maths.polynomial(x * x, GELU_POLYNOMIALS[approximate])))


FORMULAS: dict[str, Callable[..., Value]] = {
    "add": lambda lhs, rhs: lhs | rhs if lhs.dtype == BOOL else lhs + rhs,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": functools.partial(intrinsic, "pow"),
    "maximum": maximum,
    "minimum": minimum,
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
    "logical_not": operator.invert,
    "isnan": lambda x: x.differs(x),
    "isinf": lambda x: _magnitude(x).equals(math.inf) if x.dtype.kind == "f" else constant(False, BOOL),
    "where": where,
    "relu": lambda x: maths.max_of(0, x),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "sigmoid": lambda x: 1 / (1 + maths.exp(-x)),
    "silu": lambda x: x / (1 + maths.exp(-x)),
    **{f"gelu {form}": functools.partial(_gelu, form) for form in GELU_POLYNOMIALS},
    **{f"cast {dtype}": operator.methodcaller("to", dtype.numpy) for dtype in DType if not dtype.is_half},
}
"""These names are all that a stream can put into generated code."""
