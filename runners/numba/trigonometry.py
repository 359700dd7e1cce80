"""The emitted code of circular and hyperbolic functions, and of their inverses."""

import functools
import math
from collections.abc import Callable

from runners.numba.compiler import maths
from runners.numba.compiler.values import Value, intrinsic, where

_HUGE = 1e18  # Its square fits f32, and adding 1 does not change it in f64.

_abs, _sqrt, _copysign = (functools.partial(intrinsic, name) for name in ("fabs", "sqrt", "copysign"))


def _atan(x: Value) -> Value:
    """The nearest multiple of an eighth of a turn, plus the series for the rest of the angle."""
    size = _abs(x)
    steep, flat = size > math.sqrt(2) + 1, size < math.sqrt(2) - 1
    rest = where(steep, -1, where(flat, size, size - 1)) / where(steep, size, where(flat, 1, size + 1))
    terms = 9 if x.dtype.itemsize == 4 else 20
    angle = rest * maths.polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in reversed(range(terms))])
    return _copysign(where(steep, angle + math.pi / 2, where(flat, angle, angle + math.pi / 4)), x)


def _ratio(lhs: Value, rhs: Value) -> Value:
    """Of two magnitudes. It is 0 for two zeros, and 1 for two infinities."""
    return where(lhs.equals(rhs), (lhs > 0).to(lhs.dtype), lhs / rhs)


def _atan2(y: Value, x: Value) -> Value:
    angle = _atan(_ratio(_abs(y), _abs(x)))
    return _copysign(where(_copysign(1, x) < 0, math.pi - angle, angle), y)


def _hypot(lhs: Value, rhs: Value) -> Value:
    x, y = _abs(lhs), _abs(rhs)
    long, short = where(x > y, x, y), where(x > y, y, x)
    ratio = _ratio(short, long)
    return where(x.equals(math.inf) | y.equals(math.inf), math.inf, long * _sqrt(ratio * ratio + 1))


def _cosh(x: Value) -> Value:
    root = maths.exp(_abs(x) * 0.5)  # exp(x) itself overflows before its half does.
    half = root * 0.5 * root
    return half + 0.25 / half


def _inverse_hyperbolic(x: Value, excess: Value) -> Value:
    """``log1p(excess)``. For a huge ``x`` that is ``log(2 * x)``, and ``excess`` may have overflowed."""
    value = maths.log1p(where(x > _HUGE, x, excess))
    return where(x > _HUGE, value + math.log(2), value)


def _asinh(x: Value) -> Value:
    return _copysign(_inverse_hyperbolic(_abs(x), _abs(x) + x * x / (_sqrt(x * x + 1) + 1)), x)


TRIGONOMETRY: dict[str, Callable[..., Value]] = {
    "tan": functools.partial(maths.by_lane, "tan"),
    "asin": lambda x: _atan(x / _sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * _atan(_sqrt((1 - x) / (1 + x))),
    "atan": _atan,
    "sinh": lambda x: maths.tanh(x) * _cosh(x),
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": lambda x: _inverse_hyperbolic(x, x - 1 + _sqrt(x - 1) * _sqrt(x + 1)),
    "atanh": lambda x: _copysign(maths.log1p(2 * _abs(x) / (1 - _abs(x))) * 0.5, x),
    "atan2": _atan2,
    "hypot": _hypot,
}
