"""Ops that take their indices from a tensor. An index that is negative or too large is an error, and never wraps."""

import math
from typing import Annotated, Self

import attrs

from ir.dim import Dim, differ, surely
from ir.op import OpIr
from ir.ops import check
from ir.ops.elementwise import Operand, OperandLike
from ir.ops.shape import IndexBuilding, Movement
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr

_REDUCTIONS = ("prod", "min", "max")


def _indexed_axis(op: check.Op, x: TensorIr, dim: int, **index: TensorIr) -> int:
    check.dtypes(op, check.ANY, x=x)
    check.dtypes(op, check.INTEGERS, **index)
    return check.axis(op, dim, x)


def _check_index_shape(op: check.Op, index: TensorIr, name: str, tensor: TensorIr, but: int | None = None) -> None:
    """``index`` has the rank of ``tensor``, and is no larger on any axis ``but`` one."""
    sizes = enumerate(zip(index.shape, tensor.shape, strict=False))
    if index.ndim != tensor.ndim or any(surely(size > limit) and axis != but for axis, (size, limit) in sizes):
        aside = "" if but is None else f" but {but}"
        raise op.invalid(f"index {index} must have the rank of {name} {tensor}, and be no larger on any axis{aside}")


def _check_start(op: check.Op, x: TensorIr, dim: int, start: TensorIr, length: int) -> None:
    if surely(start.size != 1):
        raise op.invalid(f"start {start} must have one element")
    if surely(length > x.shape[dim]):
        raise op.invalid(f"a length of {length} does not fit x {x} along dim {dim}")


@attrs.frozen
class IndexSelectOpIr(Movement):
    """The slices along ``dim`` that a vector of indices names."""

    x: TensorIr
    index: TensorIr
    dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, index: TensorIr, dim: int, new: NewHandle) -> Self:
        dim = _indexed_axis(cls, x, dim, index=index)
        if index.ndim > 1:
            raise cls.invalid(f"index {index} has rank {index.ndim}, but must be a vector")
        shape = check.shape(cls, check.with_size(x, dim, index.size))
        return cls(x, index, dim, TensorIr(new(), shape, x.dtype))


@attrs.frozen
class GatherOpIr(IndexBuilding, Movement):
    """For each position in ``index``, the element of ``x`` at that position, with the index in place of ``dim``."""

    x: TensorIr
    index: TensorIr
    dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, index: TensorIr, dim: int, new: NewHandle) -> Self:
        dim = _indexed_axis(cls, x, dim, index=index)
        _check_index_shape(cls, index, "x", x, but=dim)
        return cls(x, index, dim, TensorIr(new(), index.shape, x.dtype))


@attrs.frozen
class Scatter(OpIr):
    x: TensorIr
    index: TensorIr
    src: Operand
    dim: int

    @classmethod
    def _checked(cls, x: TensorIr, index: TensorIr, src: OperandLike, dim: int) -> tuple[Operand, int]:
        dim = _indexed_axis(cls, x, dim, index=index)
        _check_index_shape(cls, index, "x", x, but=dim)
        if isinstance(src, TensorIr):
            check.dtypes(cls, check.ANY, x=x, src=src)
            _check_index_shape(cls, index, "src", src)
        else:
            src = check.scalar(cls, "src", src, x.dtype)
        return src, dim


@attrs.frozen
class PlainScatter(Scatter):
    out: Output

    @classmethod
    def create(cls, x: TensorIr, index: TensorIr, src: OperandLike, dim: int, new: NewHandle) -> Self:
        return cls(x, index, *cls._checked(x, index, src, dim), check.like(x, new))


class ScatterOpIr(PlainScatter):
    """``x`` with ``src`` written where ``gather`` would read. Of repeated indices, the last wins."""


class ScatterAddOpIr(PlainScatter):
    """``x`` with ``src`` added where ``gather`` would read. Repeated indices add up."""


@attrs.frozen
class ScatterReduceOpIr(Scatter):
    """``x`` with ``src`` combined into it by ``prod``, ``min`` or ``max``, where ``gather`` would read."""

    reduce: str
    out: Output

    @classmethod
    def create(cls, x: TensorIr, index: TensorIr, src: OperandLike, dim: int, reduce: str, new: NewHandle) -> Self:
        src, dim = cls._checked(x, index, src, dim)
        return cls(x, index, src, dim, check.choice(cls, "reduce", reduce, _REDUCTIONS), check.like(x, new))


def _check_coordinates(op: check.Op, x: TensorIr, indices: TensorIr) -> None:
    check.dtypes(op, check.ANY, x=x)
    check.dtypes(op, check.INTEGERS, indices=indices)
    check.rank(op, "indices", indices, 1, "[..., coordinates]", or_more=True)


def _addressed(op: check.Op, x: TensorIr, indices: TensorIr, batch_dims: int) -> Shape:
    """The shape of all the slices of ``x`` that the coordinates in the last axis of ``indices`` name."""
    count = indices.shape[-1]
    if type(count) is Dim:
        raise op.invalid(f"the last axis of indices {indices} decides a rank, so it cannot have a named size")
    if batch_dims + count > x.ndim:
        raise op.invalid(
            f"indices {indices} has {count} coordinates, but x {x} has {x.ndim - batch_dims} axes to index"
        )
    return check.shape(op, (*indices.shape[:-1], *x.shape[batch_dims + count :]))


@attrs.frozen
class GatherNdOpIr(IndexBuilding, Movement):
    """The slices of ``x`` at the coordinates in the last axis of ``indices``. Both start with ``batch_dims`` axes."""

    x: TensorIr
    indices: TensorIr
    batch_dims: Annotated[int, Default(0)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, indices: TensorIr, batch_dims: int, new: NewHandle) -> Self:
        _check_coordinates(cls, x, indices)
        batch_dims = check.integer(cls, "batch_dims", batch_dims, 0)
        if batch_dims > min(x.ndim, indices.ndim - 1) or differ(x.shape[:batch_dims], indices.shape[:batch_dims]):
            raise cls.invalid(f"batch_dims is {batch_dims}, but x {x} and indices {indices} share fewer leading axes")
        return cls(x, indices, batch_dims, TensorIr(new(), _addressed(cls, x, indices, batch_dims), x.dtype))

    @property
    def sizes(self) -> Shape:
        """Those of the axes that the coordinates index."""
        return self.x.shape[self.batch_dims : self.batch_dims + self.indices.shape[-1]]


@attrs.frozen
class ScatterNdOpIr(IndexBuilding):
    """``x`` with ``updates`` written, or combined by ``reduce``, where ``gather_nd`` would read."""

    x: TensorIr
    indices: TensorIr
    updates: TensorIr
    reduce: Annotated[str, Default("none")]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, indices: TensorIr, updates: TensorIr, reduce: str, new: NewHandle) -> Self:
        _check_coordinates(cls, x, indices)
        check.exactly(cls, "updates", updates, x.dtype, _addressed(cls, x, indices, 0))
        reduce = check.choice(cls, "reduce", reduce, ("none", "sum", *_REDUCTIONS))
        return cls(x, indices, updates, reduce, check.like(x, new))

    @property
    def sizes(self) -> Shape:
        """Those of the axes that the coordinates index."""
        return self.x.shape[: self.indices.shape[-1]]

    @property
    def count(self) -> int:
        """The number of slices that it writes."""
        return math.prod(self.indices.shape[:-1])


@attrs.frozen
class DynamicSliceOpIr(Movement):
    """``length`` elements along ``dim``, from a ``start`` that is known only at run time."""

    x: TensorIr
    start: TensorIr
    dim: int
    length: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, start: TensorIr, dim: int, length: int, new: NewHandle) -> Self:
        dim, length = _indexed_axis(cls, x, dim, start=start), check.size(cls, "length", length, 0)
        _check_start(cls, x, dim, start, length)
        return cls(x, start, dim, length, TensorIr(new(), check.with_size(x, dim, length), x.dtype))


@attrs.frozen
class DynamicUpdateSliceOpIr(OpIr):
    """``x`` with ``update`` written along ``dim``, from a ``start`` that is known only at run time."""

    x: TensorIr
    update: TensorIr
    start: TensorIr
    dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, update: TensorIr, start: TensorIr, dim: int, new: NewHandle) -> Self:
        dim = _indexed_axis(cls, x, dim, start=start)
        check.dtypes(cls, check.ANY, x=x, update=update)
        check.rank(cls, "update", update, x.ndim, f"that of x {x}")
        check.exactly(cls, "update", update, x.dtype, check.with_size(x, dim, update.shape[dim]))
        _check_start(cls, x, dim, start, update.shape[dim])
        return cls(x, update, start, dim, check.like(x, new))

    @property
    def flops(self) -> int:
        return 0
