"""Sorting, and the running products and extremes along an axis."""

from typing import NamedTuple

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


class Ranked(NamedTuple):
    values: Tensor
    indices: Tensor


def sort(x: TensorLike, dim: int = -1, descending: bool = False) -> Ranked:
    """The elements in order along ``dim``, and their positions. Ties keep their order, and NaN is the largest."""
    return Ranked(*emit(ir.SortOpIr, (x,), dim, descending))


def argsort(x: TensorLike, dim: int = -1, descending: bool = False) -> Tensor:
    """The positions that ``sort`` gives."""
    return emit(ir.ArgsortOpIr, (x,), dim, descending)[0]


def cumprod(x: TensorLike, dim: int) -> Tensor:
    """The cumulative product along ``dim``; i64 for integers and bools."""
    return emit(ir.CumprodOpIr, (x,), dim)[0]


def cummax(x: TensorLike, dim: int) -> Ranked:
    """The largest value so far along ``dim``, and its position. NaN propagates, and a tie goes to the last."""
    return Ranked(*emit(ir.CummaxOpIr, (x,), dim))


def cummin(x: TensorLike, dim: int) -> Ranked:
    """The smallest value so far along ``dim``, and its position. NaN propagates, and a tie goes to the last."""
    return Ranked(*emit(ir.CumminOpIr, (x,), dim))
