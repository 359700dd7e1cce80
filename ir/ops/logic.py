"""Comparisons, logic and choice."""

from typing import Self

import attrs

from ir.dtype import DType
from ir.ops import check
from ir.ops.elementwise import Binary, Elementwise, Operand, OperandLike, Unary, operands
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr, default_dtype


class UnaryTest(Unary):
    accepts = check.ANY
    gives = DType.BOOL


class BinaryTest(Binary):
    accepts = check.ANY
    gives = DType.BOOL


class EqualOpIr(BinaryTest):
    """``lhs == rhs``."""


class NotEqualOpIr(BinaryTest):
    """``lhs != rhs``."""


class LessOpIr(BinaryTest):
    """``lhs < rhs``."""


class LessEqualOpIr(BinaryTest):
    """``lhs <= rhs``."""


class GreaterOpIr(BinaryTest):
    """``lhs > rhs``."""


class GreaterEqualOpIr(BinaryTest):
    """``lhs >= rhs``."""


class LogicalAndOpIr(BinaryTest):
    """Whether both are other than zero."""


class LogicalOrOpIr(BinaryTest):
    """Whether either is other than zero."""


class LogicalNotOpIr(UnaryTest):
    """Whether it is zero."""


class IsnanOpIr(UnaryTest):
    """Whether it is NaN."""


class IsinfOpIr(UnaryTest):
    """Whether it is an infinity of either sign."""


@attrs.frozen
class WhereOpIr(Elementwise):
    """``lhs`` where ``condition`` holds, else ``rhs``. Two numbers give f32, i64 or bool, as in PyTorch."""

    condition: TensorIr
    lhs: Operand
    rhs: Operand
    out: Output

    @classmethod
    def create(cls, condition: TensorIr, lhs: OperandLike, rhs: OperandLike, new: NewHandle) -> Self:
        check.dtypes(cls, check.BOOLS, condition=condition)
        shape: Shape = ()
        if type(lhs) is TensorIr or type(rhs) is TensorIr:
            (lhs, rhs), shape, dtype = operands(cls, check.ANY, lhs=lhs, rhs=rhs)
        else:
            dtype = default_dtype(lhs, rhs)
            lhs, rhs = check.scalar(cls, "lhs", lhs, dtype), check.scalar(cls, "rhs", rhs, dtype)
        shape = check.broadcast(cls, condition=condition.shape, values=shape)
        return cls(condition, lhs, rhs, TensorIr(new(), shape, dtype))
