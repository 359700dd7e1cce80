"""Vectorised mathematical functions. The C library's would take a lane at a time."""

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
    call,
    constant,
    intrinsic,
    suffix,
    type_of,
    unified,
    vector,
    where,
)

F64 = np.dtype(np.float64)

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # The first has few bits: its multiples are exact.
_SHORT_SUM = 2048


def multiply_add(lhs: Like, rhs: Like, term: Like) -> Value:
    lhs, rhs, term = unified(lhs, rhs, term)
    return intrinsic("fmuladd", lhs, rhs, term) if lhs.dtype.kind == "f" else lhs * rhs + term


def min_of(lhs: Like, rhs: Like) -> Value:
    """The smaller one, or ``rhs`` if either is NaN: one instruction on most machines."""
    lhs, rhs = unified(lhs, rhs)
    return where(lhs < rhs, lhs, rhs)


def max_of(lhs: Like, rhs: Like) -> Value:
    """The larger one, or ``rhs`` if either is NaN."""
    lhs, rhs = unified(lhs, rhs)
    return where(lhs > rhs, lhs, rhs)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The highest power comes first."""
    result = constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = multiply_add(result, x, coefficient)
    return result


def combination(factors: Sequence[float], values: Sequence[Value]) -> Value:
    """A linear combination, with no work spent on factors of 0 or 1."""
    terms = sorted([term for term in zip(factors, values, strict=True) if term[0]], key=lambda term: term[0] != 1)
    result = terms[0][1] * float(terms[0][0])
    for factor, value in terms[1:]:
        result = multiply_add(value, float(factor), result)
    return result


def reduce_lanes(operation: str, x: Value) -> Value:
    """The lanes combined by ``fadd`` or ``fmax``, in any order."""
    start = [constant(0, x.dtype).code] if operation == "fadd" else []
    name = f"llvm.vector.reduce.{operation}.{suffix(x.dtype, x.width)}"
    return Value(call(name, type_of(x.dtype), *start, x.code, fastmath=("reassoc",)), x.dtype)


def sum_of(count: Index, term: Callable[[Lanes], Value], dtype: Type, width: int) -> Value:
    """The sum of ``count`` terms, in f64. Short runs of them are first summed in ``dtype``."""
    result = Variable(constant(0, F64))
    for start in span(0, count, _SHORT_SUM):
        run = Variable(constant(0, dtype, width))
        for lanes in vectors(start, min_of(start + _SHORT_SUM, count), width):
            run += lanes.masked(term(lanes), 0)
        result += reduce_lanes("fadd", run).to(F64)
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


def _exp2(power: Value, dtype: Type) -> Value:
    return ((power + np.finfo(dtype).maxexp - 1) << np.finfo(dtype).nmant).bits_as(dtype)


def exp(x: Value) -> Value:
    limit = 1.5 * math.log(np.finfo(x.dtype).max)
    power, small = _exp_parts(min_of(limit, max_of(-limit, x)))
    half = _exp2(power >> 1, x.dtype)  # In two factors, to overflow and underflow just where the result does.
    return multiply_add(small, half, half) * _exp2(power - (power >> 1), x.dtype)


def exp_nonpositive(x: Value) -> Value:
    """``exp`` for ``x <= 0``. Results near the subnormal range, where arithmetic is slow, are flushed to 0."""
    floor = math.log(np.finfo(x.dtype).smallest_normal) + 1
    power, small = _exp_parts(max_of(floor, x))
    scale = _exp2(power, x.dtype)
    return where(x < floor, 0, multiply_add(small, scale, scale))


def one_plus_exp(x: Value) -> Value:
    """Cheaper than ``1 + exp(x)``. It overflows a little sooner, where its reciprocal is subnormal."""
    power, small = _exp_parts(min_of(np.finfo(x.dtype).maxexp * math.log(2), max_of(-64, x)))
    return multiply_add(small + 1, _exp2(power, x.dtype), 1)


def tanh(x: Value) -> Value:
    power, small = _exp_parts(2 * min_of(20, intrinsic("fabs", x)))
    scale = _exp2(power, x.dtype)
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
    """``1 + x`` is rounded, and the ratio of ``x`` to what was really added corrects for that."""
    added = (1 + x) - 1
    return where(added.equals(0) | x.equals(math.inf), x, log(1 + x) * (x / added))


def by_lane(name: str, x: Value) -> Value:
    """One of the C library's functions of a double."""
    lanes = [x.lane(index).to(F64) for index in range(x.width)]
    return vector([lane.of(call(name, type_of(F64), lane.code)) for lane in lanes]).to(x.dtype)
