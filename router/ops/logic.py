"""Comparisons, logical ops and selection."""

from collections.abc import Callable

import ir
from ir.ops import check
from ir.tensor import as_number
from router import shorthands
from router.composite import Composite
from router.emit import emit
from router.numbers import RuntimeNumber
from router.tensor import Operand, Tensor, TensorLike, own_handle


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


def logical_xor(lhs: Operand, rhs: Operand) -> Tensor:
    """Whether exactly one is nonzero."""
    return emit(ir.LogicalXorOpIr, (lhs, rhs))[0]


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


def masked_fill(x: TensorLike, mask: TensorLike, value: Operand) -> Tensor:
    """``x`` with ``value`` wherever ``mask`` holds. Both broadcast to the shape of ``x``."""
    call = Composite("masked_fill")
    x, mask = call.tensors(x=x, mask=mask)
    call.check_dtype(check.BOOLS, mask=mask)
    call.check_broadcasts(x, mask=mask)
    if as_number(value) is not None:
        check.scalar(call, "value", value, x.dtype)
    elif type(value) is not RuntimeNumber:
        x, value = call.alike(check.ANY, x=x, value=value)
        call.check_broadcasts(x, value=value)
    return shorthands.expand(where(mask, value, x), x.shape)


def tril(x: TensorLike, diagonal: int | Tensor = 0) -> Tensor:
    """The last two axes with zeros above a diagonal: 0 is the main one, and 1 the next above it."""
    return _triangle(Composite("tril"), less_equal, x, diagonal)


def triu(x: TensorLike, diagonal: int | Tensor = 0) -> Tensor:
    """The last two axes with zeros below a diagonal: 0 is the main one, and 1 the next above it."""
    return _triangle(Composite("triu"), greater_equal, x, diagonal)


def _triangle(call: Composite, keeps: Callable[..., Tensor], x: TensorLike, diagonal: int | Tensor) -> Tensor:
    (x,) = call.tensors(x=x)
    check.rank(call, "x", own_handle(x), 2, "[..., rows, columns]", or_more=True)
    if isinstance(diagonal, Tensor):
        call.check_dtype(check.INTEGERS, diagonal=diagonal)
        check.rank(call, "diagonal", own_handle(diagonal), 0, "one number")
        diagonal = shorthands.cast(diagonal, ir.DType.I64)
    else:
        diagonal = check.size(call, "diagonal", diagonal)
    rows, columns = map(x.client.arange, x.shape[-2:])
    return where(keeps(columns - rows.unsqueeze(1), diagonal), x, 0)


def one_hot(x: TensorLike, num_classes: int) -> Tensor:
    """For each index, a row of i64 zeros with a 1 at that position. An index out of range is an error."""
    call = Composite("one_hot")
    (x,) = call.alike(check.INTEGERS, x=x)
    zeros = x.client.zeros((*x.shape, check.size(call, "num_classes", num_classes, 1)), ir.DType.I64)
    return zeros.scatter(-1, x.unsqueeze(-1), 1)
