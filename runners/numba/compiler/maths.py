"""Functions of vectors. The C library would take them a lane at a time."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from runners.numba.compiler.flow import span, vectors
from runners.numba.compiler.memory import Index, Lanes
from runners.numba.compiler.values import (
    Like,
    Type,
    Value,
    Variable,
    alike,
    call,
    constant,
    intrinsic,
    suffix,
    type_of,
    vector,
    where,
)

F64 = np.dtype(np.float64)

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # The first has few bits: its multiples are exact.
_SHORT_SUM = 2048

multiply_add = functools.partial(intrinsic, "fmuladd")


def least(lhs: Like, rhs: Like) -> Value:
    """The smaller one, or ``rhs`` if either is NaN: one instruction on most machines."""
    lhs, rhs = alike(lhs, rhs)
    return where(lhs < rhs, lhs, rhs)


def most(lhs: Like, rhs: Like) -> Value:
    """The larger one, or ``rhs`` if either is NaN."""
    lhs, rhs = alike(lhs, rhs)
    return where(lhs > rhs, lhs, rhs)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The highest power comes first."""
    result = constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = multiply_add(result, x, coefficient)
    return result


def combination(factors: Sequence[float], values: Sequence[Value]) -> Value:
    """The sum of products, with no work spent on factors of 0 or 1."""
    terms = sorted([term for term in zip(factors, values, strict=True) if term[0]], key=lambda term: term[0] != 1)
    result = terms[0][1] * float(terms[0][0])
    for factor, value in terms[1:]:
        result = multiply_add(value, float(factor), result)
    return result


def across(operation: str, x: Value) -> Value:
    """The lanes combined by ``fadd`` or ``fmax``, in any order."""
    start = [constant(0, x.dtype).code] if operation == "fadd" else []
    name = f"llvm.vector.reduce.{operation}.{suffix(x.dtype, x.width)}"
    return Value(call(name, type_of(x.dtype), *start, x.code, fastmath=("reassoc",)), x.dtype)


def total(count: Index, term: Callable[[Lanes], Value], dtype: Type, width: int) -> Value:
    """The sum of ``count`` terms: of short runs in ``dtype``, and of those in f64, as which it is given."""
    result = Variable(constant(0, F64))
    for start in span(0, count, _SHORT_SUM):
        run = Variable(constant(0, dtype, width))
        for lanes in vectors(start, least(start + _SHORT_SUM, count), width):
            run += lanes.only(term(lanes), 0)
        result += across("fadd", run).to(F64)
    return result


def _integers(dtype: Type) -> Type:
    return np.dtype(f"i{dtype.itemsize}")


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """The integer ``k`` and the small ``p`` for which ``exp(x)`` is ``2 ** k * (1 + p)``."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # Adding this rounds to a whole number, which is in the low bits.
    shifted = multiply_add(x, 1 / math.log(2), magic)
    whole = shifted - magic
    rest = multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x))
    series = [1 / math.factorial(power) for power in range(7 if x.dtype.itemsize == 4 else 13, 0, -1)]
    integers = _integers(x.dtype)
    return shifted.bits_as(integers) - constant(magic, x.dtype).bits_as(integers), rest * polynomial(rest, series)


def _two_to(power: Value, dtype: Type) -> Value:
    return ((power + np.finfo(dtype).maxexp - 1) << np.finfo(dtype).nmant).bits_as(dtype)


def exp(x: Value) -> Value:
    reach = 1.5 * math.log(np.finfo(x.dtype).max)
    power, small = _exp_parts(least(reach, most(-reach, x)))
    half = _two_to(power >> 1, x.dtype)  # In two factors, to overflow and underflow just where the result does.
    return multiply_add(small, half, half) * _two_to(power - (power >> 1), x.dtype)


def falling_exp(x: Value) -> Value:
    """``exp`` of what is not above 0. It gives 0 for a result near the subnormal ones, which are slow to work with."""
    floor = math.log(np.finfo(x.dtype).smallest_normal) + 1
    power, small = _exp_parts(most(floor, x))
    scale = _two_to(power, x.dtype)
    return where(x < floor, 0, multiply_add(small, scale, scale))


def tanh(x: Value) -> Value:
    power, small = _exp_parts(2 * least(20, intrinsic("fabs", x)))
    scale = _two_to(power, x.dtype)
    exp_minus_one = multiply_add(small, scale, scale - 1)
    return intrinsic("copysign", exp_minus_one / (exp_minus_one + 2), x)


def log(x: Value) -> Value:
    """With ``x`` as ``2 ** k * m`` and ``m`` near 1, ``log(m)`` is the series of ``2 * atanh((m - 1) / (m + 1))``."""
    info, integers = np.finfo(x.dtype), _integers(x.dtype)
    subnormal = x < float(info.smallest_normal)
    bits = where(subnormal, x * 2.0**info.nmant, x).bits_as(integers)
    power = (bits - constant(math.sqrt(0.5), x.dtype).bits_as(integers)) >> info.nmant
    near_one = (bits - (power << info.nmant)).bits_as(x.dtype)
    whole = where(subnormal, power - info.nmant, power).to(np.dtype(np.int32)).to(x.dtype)
    ratio = (near_one - 1) / (near_one + 1)
    series = [2 / odd for odd in range(9 if x.dtype.itemsize == 4 else 21, 0, -2)]
    result = multiply_add(whole, _LN2_HIGH, multiply_add(whole, _LN2_LOW, ratio * polynomial(ratio * ratio, series)))
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Value) -> Value:
    """``1 + x`` is rounded, and the ratio of ``x`` to what was really added makes up for that."""
    added = (1 + x) - 1
    return where(added.equals(0) | x.equals(math.inf), x, log(1 + x) * (x / added))


def by_lane(name: str, x: Value) -> Value:
    """One of the C library's functions of a double."""
    lanes = [x.lane(index).to(F64) for index in range(x.width)]
    return vector([lane.of(call(name, type_of(F64), lane.code)) for lane in lanes]).to(x.dtype)
