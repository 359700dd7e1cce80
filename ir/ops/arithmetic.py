"""Elementwise arithmetic."""

from typing import Self

import attrs

from ir.ops import check
from ir.ops.elementwise import Binary, Elementwise, NumericUnary, Operand, OperandLike, Unary, operands
from ir.schema import Output
from ir.tensor import NewHandle, TensorIr


class AddOpIr(Binary):
    """``lhs + rhs``."""

    accepts = check.ANY


class SubOpIr(Binary):
    """``lhs - rhs``."""

    accepts = check.NUMBERS


class MulOpIr(Binary):
    """``lhs * rhs``."""

    accepts = check.ANY


class DivOpIr(Binary):
    """``lhs / rhs``, for floats."""


class FloorDivOpIr(Binary):
    """``lhs / rhs``, rounded down. An integer divided by zero is an error."""

    accepts = check.NUMBERS


class PowOpIr(Binary):
    """``lhs ** rhs``. An integer to a negative power is rounded towards zero."""

    accepts = check.NUMBERS
    has_small_scratch = False


class RemainderOpIr(Binary):
    """The remainder of ``floor_div``, with the sign of ``rhs``."""

    accepts = check.NUMBERS


class MaximumOpIr(Binary):
    """The larger of the two; NaN propagates."""

    accepts = check.ANY


class MinimumOpIr(Binary):
    """The smaller of the two; NaN propagates."""

    accepts = check.ANY


class NegOpIr(NumericUnary):
    """``-x``."""


class AbsOpIr(NumericUnary):
    """The absolute value."""


class SignOpIr(NumericUnary):
    """-1, 0 or 1; 0 for NaN."""


class SqrtOpIr(Unary):
    """The square root."""


class RsqrtOpIr(Unary):
    """``1 / sqrt(x)``."""


class ReciprocalOpIr(Unary):
    """``1 / x``."""


class ExpOpIr(Unary):
    """``e ** x``."""


class LogOpIr(Unary):
    """The natural logarithm."""


class Log1pOpIr(Unary):
    """``log(1 + x)``, accurate near 0."""


class ErfOpIr(Unary):
    """The error function."""


class SinOpIr(Unary):
    """The sine."""


class CosOpIr(Unary):
    """The cosine."""


class TanhOpIr(Unary):
    """The hyperbolic tangent."""


class FloorOpIr(NumericUnary):
    """Rounds down."""


class CeilOpIr(NumericUnary):
    """Rounds up."""


class TruncOpIr(NumericUnary):
    """Rounds towards zero."""


class RoundOpIr(NumericUnary):
    """Rounds to the nearest whole number, a half to the even one."""


@attrs.frozen
class ClampOpIr(Elementwise):
    """``minimum(maximum(x, min), max)``. Each bound is a tensor, a number or absent."""

    x: TensorIr
    min: Operand | None
    max: Operand | None
    out: Output

    @classmethod
    def create(cls, x: TensorIr, min: OperandLike | None, max: OperandLike | None, new: NewHandle) -> Self:
        check.dtypes(cls, check.NUMBERS, x=x)
        bounds = {name: bound for name, bound in (("min", min), ("max", max)) if bound is not None}
        if not bounds:
            raise cls.invalid("min and max cannot both be None")
        (_, *found), shape, dtype = operands(cls, check.NUMBERS, x=x, **bounds)
        checked = dict(zip(bounds, found, strict=True))
        return cls(x, checked.get("min"), checked.get("max"), TensorIr(new(), shape, dtype))
