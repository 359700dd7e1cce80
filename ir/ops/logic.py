"""Comparisons, logic and ``where``."""

from typing import Self

import attrs

from ir.dtype import DType
from ir.ops import check
from ir.ops.elementwise import Binary, Elementwise, Operand, OperandLike, Unary, operands
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr, default_dtype


class UnaryPredicate(Unary):
    accepts = check.ANY
    output_dtype = DType.BOOL


class BinaryPredicate(Binary):
    accepts = check.ANY
    output_dtype = DType.BOOL


class EqualOpIr(BinaryPredicate):
    """``lhs == rhs``."""


class NotEqualOpIr(BinaryPredicate):
    """``lhs != rhs``."""


class LessOpIr(BinaryPredicate):
    """``lhs < rhs``."""


class LessEqualOpIr(BinaryPredicate):
    """``lhs <= rhs``."""


class GreaterOpIr(BinaryPredicate):
    """``lhs > rhs``."""


class GreaterEqualOpIr(BinaryPredicate):
    """``lhs >= rhs``."""


class LogicalAndOpIr(BinaryPredicate):
    """Whether both are nonzero."""


class LogicalOrOpIr(BinaryPredicate):
    """Whether either is nonzero."""


class LogicalXorOpIr(BinaryPredicate):
    """Whether exactly one is nonzero."""


class LogicalNotOpIr(UnaryPredicate):
    """Whether it is zero."""


class IsnanOpIr(UnaryPredicate):
    """Whether it is NaN."""


class IsinfOpIr(UnaryPredicate):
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
