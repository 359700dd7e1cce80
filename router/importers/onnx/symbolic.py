"""Runs ops on small tensors whose elements are named sizes, which is how a model's arithmetic on ``Shape`` is followed.

A bool is 0 or 1. Floats are followed only while they are exact, and through one last division that is then rounded to a
whole number, as in ``floor(height / 2)``.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from ir import DType, OpIr, OpstreamError, Scalar, ops
from ir.dim import ceil_div, dims_in, maximum, minimum, one_if_positive, surely
from ir.dtype import Array
from ir.ops.elementwise import Elementwise
from ir.ops.reduction import Reduction
from ir.ops.shape import Joining, Reshaping
from runners import NumpyRunner

_MAX_ELEMENTS = 256
_MAX_NUMERATOR = 1 << 10  # Of a constant such as 0.75. A product with one such as 0.7 is rounded at almost any size.
_EXACT_BELOW = {DType.I8: 2**7, DType.I16: 2**15, DType.BF16: 2**8, DType.F16: 2**11, DType.F32: 2**24}
"""The dtypes that a size can outgrow. No model can mean one to overflow i32."""


class _Inexact(ArithmeticError):
    """No expression has the value that the op would compute."""


@attrs.frozen(eq=False)
class _Ratio:
    """A float. It is exact if the denominator is a power of two, and otherwise it is rounded."""

    numerator: int
    denominator: int


@attrs.frozen(eq=False)
class Sizes:
    """The value of a tensor.

    Attributes:
        elements: An array of objects.
        limits: Pairs of a size and a bound. The elements are right only while each size's magnitude is below its bound.
    """

    elements: Array
    limits: tuple[tuple[int, int], ...] = ()

    @property
    def is_whole(self) -> bool:
        return not any(isinstance(one, _Ratio) for one in self.elements.flat)


def is_small(op: OpIr) -> bool:
    """Whether all of the op's tensors have fixed shapes and few elements."""
    return all(not dims_in(one.shape) and one.size <= _MAX_ELEMENTS for one in op.inputs + op.outputs)


def evaluate(op: OpIr, inputs: Sequence[Sizes | Array]) -> list[Sizes]:
    """The values of a small op's outputs, given those of its inputs; or none, if they cannot be had as expressions."""
    limits = [limit for one in inputs if isinstance(one, Sizes) for limit in one.limits]
    try:
        arrays = _computed(op, inputs)
    except (ArithmeticError, OpstreamError):  # As after a division by zero, or an expression that is too long.
        return []
    if bound := _EXACT_BELOW.get(op.outputs[0].dtype):
        numerators = [_ratio(one)[0] for array in arrays for one in array.flat]
        limits += [(size, bound) for size in numerators if not (surely(size < bound) and surely(size > -bound))]
    return [Sizes(array, tuple(dict.fromkeys(limits))) for array in arrays]


def _computed(op: OpIr, inputs: Sequence[Sizes | Array]) -> list[Array]:
    if isinstance(op, ops.FullOpIr):
        return [np.full(op.out.shape, _elements(op.value), object)]
    if isinstance(op, _MOVES) and getattr(op, "reduce", "none") == "none":
        index = getattr(op, "index", getattr(op, "indices", None))
        given = [one if tensor is index else _elements(one) for tensor, one in zip(op.inputs, inputs, strict=True)]
        if any(isinstance(one, Sizes) for one in given):
            raise _Inexact
        moved = NumpyRunner().bind_op(op)(*given)
        return list(moved) if isinstance(op, ops.SplitOpIr) else [np.asarray(moved, object)]
    if isinstance(op, Reduction) and type(op) in _REDUCTIONS and op.x.size:
        combine = np.frompyfunc(_FUNCTIONS[_REDUCTIONS[type(op)]], 2, 1)
        total = functools.reduce(lambda x, axis: combine.reduce(x, axis, keepdims=True), op.dim, _elements(inputs[0]))
        return [total.reshape(op.out.shape)]
    if not isinstance(op, Elementwise) or not (function := _function(op)):
        raise _Inexact
    values = iter(inputs)
    operands = [one if isinstance(one, Scalar) else next(values) for one in _operands(op)]
    return [_mapped(function, *map(_elements, operands))]


def _operands(op: OpIr) -> Sequence[Any]:
    return [getattr(op, name) for name in ("condition", "x", "lhs", "rhs") if hasattr(op, name)]


def _mapped(function: Callable[..., Any], *arrays: Array) -> Array:
    out = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)), object)
    for index, elements in zip(np.ndindex(out.shape), np.broadcast(*arrays), strict=True):
        out[index] = function(*elements)
    return out


def _elements(value: Sizes | Array | Scalar) -> Array:
    if isinstance(value, Sizes):
        return value.elements
    return _mapped(_exact, np.array(value.value if isinstance(value, Scalar) else value, object))


def _exact(number: Any) -> Any:
    if not isinstance(number, float):
        return number + 0  # A bool becomes an int.
    if not np.isfinite(number) or (not number.is_integer() and abs(number.as_integer_ratio()[0]) > _MAX_NUMERATOR):
        raise _Inexact
    return _quotient(*number.as_integer_ratio())


def _ratio(number: Any) -> tuple[int, int]:
    return (number.numerator, number.denominator) if isinstance(number, _Ratio) else (number, 1)


def _quotient(numerator: int, denominator: int) -> Any:
    if not surely(denominator > 0):
        raise _Inexact
    return numerator if surely(denominator == 1) else _Ratio(numerator, denominator)


def _of_ratios(function: Callable[[int, int, int, int], tuple[int, int]]) -> Callable[[Any, Any], Any]:
    """``function`` takes ``a / b`` and ``c / d``, and gives a numerator and a denominator."""

    def apply(lhs: Any, rhs: Any) -> Any:
        (a, b), (c, d) = _ratio(lhs), _ratio(rhs)
        if not all(type(denominator) is int and denominator.bit_count() == 1 for denominator in (b, d)):
            raise _Inexact
        return _quotient(*function(a, b, c, d))

    return apply


def _of_whole(function: Callable[..., int]) -> Callable[..., int]:
    def apply(*numbers: Any) -> int:
        if any(isinstance(one, _Ratio) for one in numbers):
            raise _Inexact
        return function(*numbers)

    return apply


def _less(a: int, b: int) -> int:
    return one_if_positive(b - a)


def _unequal(a: int, b: int = 0) -> int:
    return _less(a, b) + _less(b, a)


def _truncated(number: _Ratio | int) -> int:
    if not isinstance(number, _Ratio):
        return number
    numerator, denominator = _ratio(number)
    return maximum(numerator, 0) // denominator - maximum(-numerator, 0) // denominator


def _function(op: OpIr) -> Callable[..., Any] | None:
    dtype = op.outputs[0].dtype
    if dtype is DType.U8:  # It wraps below zero.
        return None
    if isinstance(op, ops.CastOpIr):
        return _truncated if dtype.is_integer else _of_whole(operator.pos if dtype.is_float else _unequal)
    return _FUNCTIONS.get(type(op))


_MOVES = (
    Joining,
    Reshaping,
    ops.ExpandOpIr,
    ops.FlipOpIr,
    ops.GatherNdOpIr,
    ops.GatherOpIr,
    ops.IndexSelectOpIr,
    ops.PermuteOpIr,
    ops.ScatterNdOpIr,
    ops.ScatterOpIr,
    ops.SliceOpIr,
    ops.SplitOpIr,
)
_OF_WHOLE: dict[type[OpIr], Callable[..., int]] = {
    ops.AbsOpIr: abs,
    ops.EqualOpIr: lambda a, b: 1 - _unequal(a, b),
    ops.FloorDivOpIr: operator.floordiv,
    ops.GreaterEqualOpIr: lambda a, b: 1 - _less(a, b),
    ops.GreaterOpIr: lambda a, b: _less(b, a),
    ops.LessEqualOpIr: lambda a, b: 1 - _less(b, a),
    ops.LessOpIr: _less,
    ops.LogicalAndOpIr: lambda a, b: minimum(_unequal(a), _unequal(b)),
    ops.LogicalNotOpIr: lambda a: 1 - _unequal(a),
    ops.LogicalOrOpIr: lambda a, b: maximum(_unequal(a), _unequal(b)),
    ops.LogicalXorOpIr: lambda a, b: _unequal(_unequal(a), _unequal(b)),
    ops.MaximumOpIr: maximum,
    ops.MinimumOpIr: minimum,
    ops.NegOpIr: operator.neg,
    ops.NotEqualOpIr: _unequal,
    ops.RemainderOpIr: operator.mod,
    ops.WhereOpIr: lambda condition, a, b: b + condition * (a - b),
}
_FUNCTIONS: dict[type[OpIr], Callable[..., Any]] = {
    ops.AddOpIr: _of_ratios(lambda a, b, c, d: (a * d + c * b, b * d)),
    ops.CeilOpIr: lambda number: ceil_div(*_ratio(number)),
    ops.DivOpIr: _of_ratios(lambda a, b, c, d: (a * d, b * c)),
    ops.FloorOpIr: lambda number: operator.floordiv(*_ratio(number)),
    ops.MulOpIr: _of_ratios(lambda a, b, c, d: (a * c, b * d)),
    ops.SubOpIr: _of_ratios(lambda a, b, c, d: (a * d - c * b, b * d)),
    **{kind: _of_whole(function) for kind, function in _OF_WHOLE.items()},
}
_REDUCTIONS: dict[type[OpIr], type[OpIr]] = {
    ops.MaxOpIr: ops.MaximumOpIr,
    ops.MinOpIr: ops.MinimumOpIr,
    ops.ProdOpIr: ops.MulOpIr,
    ops.SumOpIr: ops.AddOpIr,
}
