"""Elementwise arithmetic, with NumPy's broadcasting. A number never changes a tensor's dtype."""

import ir
from router.emit import emit
from router.tensor import Operand, Tensor, TensorLike


def add(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs + rhs``."""
    return emit(ir.AddOpIr, (lhs, rhs))[0]


def sub(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs - rhs``."""
    return emit(ir.SubOpIr, (lhs, rhs))[0]


def mul(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs * rhs``."""
    return emit(ir.MulOpIr, (lhs, rhs))[0]


def div(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs / rhs``, for floats."""
    return emit(ir.DivOpIr, (lhs, rhs))[0]


def floor_div(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs / rhs``, rounded down. An integer divided by zero is an error."""
    return emit(ir.FloorDivOpIr, (lhs, rhs))[0]


def pow(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs ** rhs``. An integer to a negative power is rounded towards zero."""
    return emit(ir.PowOpIr, (lhs, rhs))[0]


def remainder(lhs: Operand, rhs: Operand) -> Tensor:
    """The remainder of ``floor_div``, with the sign of ``rhs``."""
    return emit(ir.RemainderOpIr, (lhs, rhs))[0]


def maximum(lhs: Operand, rhs: Operand) -> Tensor:
    """The larger of the two; NaN propagates."""
    return emit(ir.MaximumOpIr, (lhs, rhs))[0]


def minimum(lhs: Operand, rhs: Operand) -> Tensor:
    """The smaller of the two; NaN propagates."""
    return emit(ir.MinimumOpIr, (lhs, rhs))[0]


def neg(x: TensorLike) -> Tensor:
    """``-x``."""
    return emit(ir.NegOpIr, (x,))[0]


def abs(x: TensorLike) -> Tensor:
    """The absolute value."""
    return emit(ir.AbsOpIr, (x,))[0]


def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1; 0 for NaN."""
    return emit(ir.SignOpIr, (x,))[0]


def sqrt(x: TensorLike) -> Tensor:
    """The square root."""
    return emit(ir.SqrtOpIr, (x,))[0]


def rsqrt(x: TensorLike) -> Tensor:
    """``1 / sqrt(x)``."""
    return emit(ir.RsqrtOpIr, (x,))[0]


def reciprocal(x: TensorLike) -> Tensor:
    """``1 / x``."""
    return emit(ir.ReciprocalOpIr, (x,))[0]


def exp(x: TensorLike) -> Tensor:
    """``e ** x``."""
    return emit(ir.ExpOpIr, (x,))[0]


def log(x: TensorLike) -> Tensor:
    """The natural logarithm."""
    return emit(ir.LogOpIr, (x,))[0]


def log1p(x: TensorLike) -> Tensor:
    """``log(1 + x)``, accurate near 0."""
    return emit(ir.Log1pOpIr, (x,))[0]


def erf(x: TensorLike) -> Tensor:
    """The error function."""
    return emit(ir.ErfOpIr, (x,))[0]


def sin(x: TensorLike) -> Tensor:
    """The sine."""
    return emit(ir.SinOpIr, (x,))[0]


def cos(x: TensorLike) -> Tensor:
    """The cosine."""
    return emit(ir.CosOpIr, (x,))[0]


def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent."""
    return emit(ir.TanhOpIr, (x,))[0]


def floor(x: TensorLike) -> Tensor:
    """Rounds down."""
    return emit(ir.FloorOpIr, (x,))[0]


def ceil(x: TensorLike) -> Tensor:
    """Rounds up."""
    return emit(ir.CeilOpIr, (x,))[0]


def trunc(x: TensorLike) -> Tensor:
    """Rounds towards zero."""
    return emit(ir.TruncOpIr, (x,))[0]


def round(x: TensorLike) -> Tensor:
    """Rounds to the nearest integer, with ties to even."""
    return emit(ir.RoundOpIr, (x,))[0]


def clamp(x: TensorLike, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """``minimum(maximum(x, min), max)``. Each bound is a tensor, a number or absent."""
    return emit(ir.ClampOpIr, (x, min, max))[0]
