"""Comparisons, logical ops and selection."""

import ir
from router.emit import emit
from router.tensor import Operand, Tensor, TensorLike


def equal(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs == rhs``."""
    return emit(ir.EqualOpIr, (lhs, rhs))[0]


def not_equal(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs != rhs``."""
    return emit(ir.NotEqualOpIr, (lhs, rhs))[0]


def less(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs < rhs``."""
    return emit(ir.LessOpIr, (lhs, rhs))[0]


def less_equal(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs <= rhs``."""
    return emit(ir.LessEqualOpIr, (lhs, rhs))[0]


def greater(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs > rhs``."""
    return emit(ir.GreaterOpIr, (lhs, rhs))[0]


def greater_equal(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs >= rhs``."""
    return emit(ir.GreaterEqualOpIr, (lhs, rhs))[0]


def logical_and(lhs: Operand, rhs: Operand) -> Tensor:
    """Whether both are nonzero."""
    return emit(ir.LogicalAndOpIr, (lhs, rhs))[0]


def logical_or(lhs: Operand, rhs: Operand) -> Tensor:
    """Whether either is nonzero."""
    return emit(ir.LogicalOrOpIr, (lhs, rhs))[0]


def logical_not(x: TensorLike) -> Tensor:
    """Whether it is zero."""
    return emit(ir.LogicalNotOpIr, (x,))[0]


def isnan(x: TensorLike) -> Tensor:
    """Whether it is NaN."""
    return emit(ir.IsnanOpIr, (x,))[0]


def isinf(x: TensorLike) -> Tensor:
    """Whether it is an infinity of either sign."""
    return emit(ir.IsinfOpIr, (x,))[0]


def where(condition: TensorLike, lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs`` where ``condition`` holds, else ``rhs``. Two numbers give f32, i64 or bool, as in PyTorch."""
    return emit(ir.WhereOpIr, (condition, lhs, rhs))[0]
