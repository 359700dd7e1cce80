"""Sorting, and the running products and extremes along an axis."""

from typing import Annotated, Self

import attrs

from ir.dtype import DType
from ir.ops import check
from ir.ops.reduction import total_dtype
from ir.ops.shape import IndexBuilding
from ir.schema import Default, Output
from ir.tensor import NewHandle, TensorIr


def _axis(op: check.Op, x: TensorIr, dim: int) -> int:
    check.dtypes(op, check.ANY, x=x)
    return check.axis(op, dim, x)


@attrs.frozen
class SortOpIr(IndexBuilding):
    """The elements in order along ``dim``, and their indices. Ties keep their order, and NaN is the largest of all."""

    x: TensorIr
    dim: Annotated[int, Default(-1)]
    descending: Annotated[bool, Default(False)]
    values: Output
    indices: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, descending: bool, new: NewHandle) -> Self:
        dim, descending = _axis(cls, x, dim), check.flag(cls, "descending", descending)
        return cls(x, dim, descending, check.like(x, new), TensorIr(new(), x.shape, DType.I64))


@attrs.frozen
class ArgsortOpIr(IndexBuilding):
    """The indices that ``sort`` gives."""

    x: TensorIr
    dim: Annotated[int, Default(-1)]
    descending: Annotated[bool, Default(False)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, descending: bool, new: NewHandle) -> Self:
        dim, descending = _axis(cls, x, dim), check.flag(cls, "descending", descending)
        return cls(x, dim, descending, TensorIr(new(), x.shape, DType.I64))


@attrs.frozen
class CumprodOpIr(IndexBuilding):
    """The running product along ``dim``; i64 for integers and bools."""

    x: TensorIr
    dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, new: NewHandle) -> Self:
        return cls(x, _axis(cls, x, dim), TensorIr(new(), x.shape, total_dtype(x.dtype)))


@attrs.frozen
class RunningExtremum(IndexBuilding):
    """NaN propagates. Of elements that tie, and of several NaNs, the index is that of the last."""

    x: TensorIr
    dim: int
    values: Output
    indices: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, new: NewHandle) -> Self:
        return cls(x, _axis(cls, x, dim), check.like(x, new), TensorIr(new(), x.shape, DType.I64))


class CummaxOpIr(RunningExtremum):
    """The largest value so far along ``dim``, and its index."""


class CumminOpIr(RunningExtremum):
    """The smallest value so far along ``dim``, and its index."""
