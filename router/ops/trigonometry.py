"""Circular and hyperbolic functions, and their inverses."""

import ir
from router.emit import emit
from router.tensor import Operand, Tensor, TensorLike


def tan(x: TensorLike) -> Tensor:
    """The tangent."""
    return emit(ir.TanOpIr, (x,))[0]


def asin(x: TensorLike) -> Tensor:
    """The inverse sine; NaN outside ``[-1, 1]``."""
    return emit(ir.AsinOpIr, (x,))[0]


def acos(x: TensorLike) -> Tensor:
    """The inverse cosine; NaN outside ``[-1, 1]``."""
    return emit(ir.AcosOpIr, (x,))[0]


def atan(x: TensorLike) -> Tensor:
    """The inverse tangent."""
    return emit(ir.AtanOpIr, (x,))[0]


def sinh(x: TensorLike) -> Tensor:
    """The hyperbolic sine."""
    return emit(ir.SinhOpIr, (x,))[0]


def cosh(x: TensorLike) -> Tensor:
    """The hyperbolic cosine."""
    return emit(ir.CoshOpIr, (x,))[0]


def asinh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic sine."""
    return emit(ir.AsinhOpIr, (x,))[0]


def acosh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic cosine; NaN below 1."""
    return emit(ir.AcoshOpIr, (x,))[0]


def atanh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic tangent; NaN outside ``[-1, 1]``."""
    return emit(ir.AtanhOpIr, (x,))[0]


def atan2(lhs: Operand, rhs: Operand) -> Tensor:
    """The angle, from -pi to pi, of the point whose y is ``lhs`` and whose x is ``rhs``."""
    return emit(ir.Atan2OpIr, (lhs, rhs))[0]


def hypot(lhs: Operand, rhs: Operand) -> Tensor:
    """``sqrt(lhs ** 2 + rhs ** 2)``, without overflow or underflow in the squares."""
    return emit(ir.HypotOpIr, (lhs, rhs))[0]
