"""Ops on the bits of integers, in two's complement. A bool is one bit."""

import ir
from router.emit import emit
from router.tensor import Operand, Tensor, TensorLike


def bitwise_and(lhs: Operand, rhs: Operand) -> Tensor:
    """The bits that are set in both."""
    return emit(ir.BitwiseAndOpIr, (lhs, rhs))[0]


def bitwise_or(lhs: Operand, rhs: Operand) -> Tensor:
    """The bits that are set in either."""
    return emit(ir.BitwiseOrOpIr, (lhs, rhs))[0]


def bitwise_xor(lhs: Operand, rhs: Operand) -> Tensor:
    """The bits that are set in exactly one."""
    return emit(ir.BitwiseXorOpIr, (lhs, rhs))[0]


def bitwise_not(x: TensorLike) -> Tensor:
    """Each bit inverted."""
    return emit(ir.BitwiseNotOpIr, (x,))[0]


def bitwise_left_shift(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs << rhs``. A count that is negative, or at least the dtype's width, gives 0."""
    return emit(ir.BitwiseLeftShiftOpIr, (lhs, rhs))[0]


def bitwise_right_shift(lhs: Operand, rhs: Operand) -> Tensor:
    """``lhs >> rhs``, keeping the sign. A count that is negative, or at least the dtype's width, gives 0 or -1."""
    return emit(ir.BitwiseRightShiftOpIr, (lhs, rhs))[0]
