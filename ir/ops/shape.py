"""Ops that move elements, or convert them."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import attrs

from ir.dim import MAX_SIZE, Dim, ceil_div, differ, maximum, minimum, one_if_positive, possibly, surely
from ir.dtype import DType, DTypeLike
from ir.op import OpIr
from ir.ops import check
from ir.ops.elementwise import Elementwise
from ir.ops.window import pairs
from ir.options import Pairs, Sizes
from ir.schema import Default, Output, Outputs
from ir.tensor import NewHandle, Number, Scalar, Shape, TensorIr

MAX_PARTS = 1 << 16


def _sizes(op: check.Op, name: str, sizes: Sizes, least: int) -> list[int]:
    return [check.size(op, name, size, least) for size in (sizes if isinstance(sizes, list | tuple) else (sizes,))]


def _is_open(size: int) -> bool:
    return type(size) is int and size == -1


class Movement(OpIr):
    """An op that does no arithmetic."""

    has_small_scratch = True

    @property
    def flops(self) -> int:
        return 0


class IndexBuilding(OpIr):
    """An op whose kernel builds indices, or other 64-bit arrays, as large as its operands."""

    has_small_scratch = False

    def _intermediate_size(self) -> int:
        return sum(tensor.size for tensor in self.inputs + self.outputs)


class Reshaping(Movement):
    """An op that keeps the elements of ``x`` in their order, under the shape of ``out``."""


@attrs.frozen
class ReshapeOpIr(Reshaping):
    """The same elements under another shape, in which one size may be -1. Beside named sizes, that stays -1."""

    x: TensorIr
    shape: Shape
    out: Output

    @classmethod
    def create(cls, x: TensorIr, shape: Sizes, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        given = _sizes(cls, "a size", shape, -1)
        sizes = check.shape(cls, [1 if _is_open(size) else size for size in given])
        open_count, known, total = sum(map(_is_open, given)), math.prod(sizes), x.size
        if open_count == 1 and possibly(known != 0):
            sizes, open_count = tuple([total // known if _is_open(size) else size for size in given]), 0
        if open_count or surely(math.prod(sizes) != total):
            raise cls.invalid(f"x {x} has {total} elements, which do not make exactly one shape {shape}")
        is_named = Dim in map(type, sizes + x.shape)
        return cls(x, tuple(given) if is_named else sizes, TensorIr(new(), sizes, dtype))


@attrs.frozen
class FlattenOpIr(Reshaping):
    """Merges the axes from ``start_dim`` to ``end_dim``, both included."""

    x: TensorIr
    start_dim: int
    end_dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, start_dim: int, end_dim: int, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        start, end = (check.axis(cls, dim, x, extra=not x.shape) for dim in (start_dim, end_dim))
        if start > end:
            raise cls.invalid(f"start_dim {start_dim} comes after end_dim {end_dim} in x {x}")
        shape = (*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])
        return cls(x, start, end, TensorIr(new(), shape, dtype))


@attrs.frozen
class SqueezeOpIr(Reshaping):
    """Removes those of the axes in ``dim`` that have size 1. A named size stays, so it must not be 1 at a replay."""

    x: TensorIr
    dim: Shape
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: Sizes | None, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        axes = tuple(axis for axis in sorted(check.axes(cls, dim, x)) if possibly(x.shape[axis] == 1))
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes or possibly(size != 1))
        return cls(x, axes, TensorIr(new(), shape, dtype))


@attrs.frozen
class UnsqueezeOpIr(Reshaping):
    """Inserts an axis of size 1."""

    x: TensorIr
    dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        dim = check.axis(cls, dim, x, extra=1)
        shape = check.shape(cls, (*x.shape[:dim], 1, *x.shape[dim:]))
        return cls(x, dim, TensorIr(new(), shape, dtype))


@attrs.frozen
class PermuteOpIr(Movement):
    """Puts the axes in the order of ``dims``."""

    x: TensorIr
    dims: Shape
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dims: Sizes, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        axes = check.axes(cls, dims, x)
        if dims is None or len(axes) != x.ndim:
            raise cls.invalid(f"dims {dims} must name each of the {x.ndim} axes of x {x}")
        return cls(x, axes, TensorIr(new(), tuple([x.shape[axis] for axis in axes]), dtype))


@attrs.frozen
class TransposeOpIr(Movement):
    """Swaps two axes."""

    x: TensorIr
    dim0: int
    dim1: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim0: int, dim1: int, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        dim0, dim1, sizes = check.axis(cls, dim0, x), check.axis(cls, dim1, x), list(x.shape)
        sizes[dim0], sizes[dim1] = sizes[dim1], sizes[dim0]
        return cls(x, dim0, dim1, TensorIr(new(), tuple(sizes), dtype))


@attrs.frozen
class ExpandOpIr(Movement):
    """Broadcasts to ``shape``, in which -1 keeps an axis as it is."""

    x: TensorIr
    shape: Shape
    out: Output

    @classmethod
    def create(cls, x: TensorIr, shape: Sizes, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        sizes = _sizes(cls, "a size", shape, -1)
        for back in range(1, min(x.ndim, len(sizes)) + 1):
            if _is_open(sizes[-back]):
                sizes[-back] = x.shape[-back]
        found = check.shape(cls, sizes)
        check.broadcasts_to(cls, "x", x, found)
        return cls(x, found, TensorIr(new(), found, dtype))


@attrs.frozen
class SliceOpIr(Movement):
    """``start:end:step`` along ``dim``, with Python's rules for the bounds and a positive step.

    The op holds the bounds as positions in ``x``, except beside named sizes, where they stay as they were given.
    """

    x: TensorIr
    dim: int
    start: int
    end: int
    step: Annotated[int, Default(1)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, start: int | None, end: int | None, step: int, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        dim, step = check.axis(cls, dim, x), check.integer(cls, "step", step, 1)
        for name, bound in (("start", start), ("end", end)):
            if bound is not None and type(bound) is not int:
                check.size(cls, name, bound)
        if Dim in (type(size := x.shape[dim]), type(start), type(end)):
            start, end = _within_reach(start, 0), _within_reach(end, size)
            length = maximum(minimum(from_front(end, size), size) - maximum(from_front(start, size), 0), 0)
            return cls(
                x, dim, start, end, step, TensorIr(new(), check.with_size(x, dim, ceil_div(length, step)), dtype)
            )
        indices = range(size)[start:end:step]
        out = TensorIr(new(), check.with_size(x, dim, len(indices)), dtype)
        return cls(x, dim, indices.start, max(indices.start, indices.stop), step, out)

    @property
    def first(self) -> int:
        """The position in ``x`` at which the slice starts."""
        return slice_start(self.start, self.x.shape[self.dim])


def slice_start(start: int | None, size: int) -> int:
    """Where a slice with a positive step starts, between 0 and ``size``."""
    return 0 if start is None else minimum(maximum(from_front(start, size), 0), size)


def from_front(index: int, size: int) -> int:
    """An index that may count from the end, as one that does not."""
    return index + size * one_if_positive(-index)


def _within_reach(bound: int | None, default: int) -> int:
    return default if bound is None else bound if type(bound) is Dim else min(max(int(bound), -MAX_SIZE), MAX_SIZE)


@attrs.frozen
class Joining(Movement):
    tensors: tuple[TensorIr, ...]
    dim: int
    out: Output

    @classmethod
    def _dtype(cls, tensors: Sequence[TensorIr]) -> DType:
        if not isinstance(tensors, list | tuple) or not 0 < len(tensors) <= MAX_PARTS:
            raise cls.invalid(f"tensors must be a list or tuple of 1 to {MAX_PARTS} tensors")
        return check.dtypes(cls, check.ANY, **{f"tensors[{index}]": part for index, part in enumerate(tensors)})


class ConcatOpIr(Joining):
    """Joins tensors along an axis that they have."""

    @classmethod
    def create(cls, tensors: Sequence[TensorIr], dim: int, new: NewHandle) -> Self:
        dtype = cls._dtype(tensors)
        first, dim = tensors[0], check.axis(cls, dim, tensors[0])
        for index, part in enumerate(tensors):
            if part.ndim != first.ndim or differ(check.with_size(part, dim, 0), check.with_size(first, dim, 0)):
                raise cls.invalid(f"tensors[0] {first} and tensors[{index}] {part} differ on an axis other than {dim}")
        shape = check.shape(cls, check.with_size(first, dim, sum(part.shape[dim] for part in tensors)))
        return cls(tuple(tensors), dim, TensorIr(new(), shape, dtype))


class StackOpIr(Joining):
    """Joins tensors of one shape along a new axis."""

    @classmethod
    def create(cls, tensors: Sequence[TensorIr], dim: int, new: NewHandle) -> Self:
        dtype = cls._dtype(tensors)
        first, dim = tensors[0], check.axis(cls, dim, tensors[0], extra=1)
        for index, part in enumerate(tensors):
            check.exactly(cls, f"tensors[{index}]", part, dtype, first.shape)
        shape = check.shape(cls, (*first.shape[:dim], len(tensors), *first.shape[dim:]))
        return cls(tuple(tensors), dim, TensorIr(new(), shape, dtype))


@attrs.frozen
class SplitOpIr(Movement):
    """Cuts along ``dim`` into parts of the listed sizes, or of one size, with a shorter last part if necessary."""

    x: TensorIr
    sizes: Shape
    dim: int
    parts: Outputs

    @classmethod
    def create(cls, x: TensorIr, sizes: Sizes, dim: int, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        dim = check.axis(cls, dim, x)
        if isinstance(sizes, list | tuple):
            listed = _sizes(cls, "a size", sizes, 0)
        else:
            size = check.size(cls, "sizes", sizes, 1)
            count = int(maximum(ceil_div(x.shape[dim], size), 1))
            listed = [minimum(size, x.shape[dim] - part * size) for part in range(min(count, MAX_PARTS + 1))]
        if not 0 < len(listed) <= MAX_PARTS:
            raise cls.invalid(f"sizes must make 1 to {MAX_PARTS} parts of x {x}")
        if surely(sum(listed) != x.shape[dim]):
            raise cls.invalid(f"sizes {listed} add up to {sum(listed)}, but x {x} has {x.shape[dim]} along dim {dim}")
        return cls(x, tuple(listed), dim, tuple(TensorIr(new(), check.with_size(x, dim, n), dtype) for n in listed))


@attrs.frozen
class UnfoldOpIr(IndexBuilding, Movement):
    """The windows of ``size`` elements along ``dim``, ``step`` apart. A new last axis runs through each window."""

    x: TensorIr
    dim: int
    size: int
    step: Annotated[int, Default(1)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, size: int, step: int, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        dim, size, step = check.axis(cls, dim, x), check.size(cls, "size", size, 0), check.size(cls, "step", step, 1)
        if surely(size > x.shape[dim]):
            raise cls.invalid(f"a window of size {size} does not fit x {x} along dim {dim}")
        shape = check.shape(cls, (*check.with_size(x, dim, (x.shape[dim] - size) // step + 1), size))
        return cls(x, dim, size, step, TensorIr(new(), shape, dtype))


@attrs.frozen
class FlipOpIr(Movement):
    """Reverses the axes in ``dims``."""

    x: TensorIr
    dims: Shape
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dims: Sizes, new: NewHandle) -> Self:
        check.dtypes(cls, check.ANY, x=x)
        return cls(x, tuple(sorted(check.axes(cls, dims, x))), check.like(x, new))


@attrs.frozen
class PadOpIr(Movement):
    """Adds ``(begin, end)`` elements to each axis: a ``constant``, a mirror image (``reflect``) or the ``edge``."""

    x: TensorIr
    padding: Pairs
    mode: Annotated[str, Default("constant")]
    value: Annotated[Scalar, Default(Scalar(0.0))]
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, padding: Sequence[Sequence[int]], mode: str, value: Scalar | Number, new: NewHandle
    ) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        mode = check.choice(cls, "mode", mode, ("constant", "reflect", "edge"))
        if not isinstance(padding, list | tuple) or not all(isinstance(pair, list | tuple) for pair in padding):
            raise cls.invalid(f"padding {padding!r} must be one (begin, end) pair for each axis of x {x}, in order")
        found, fill = pairs(cls, padding, x.ndim), check.scalar(cls, "value", value, dtype)
        for size, pair in zip(x.shape, found, strict=True):
            longest = maximum(*pair)
            needs = {"constant": 0, "reflect": longest + 1, "edge": 1}[mode]
            if surely(longest > 0) and surely(size < needs):
                raise cls.invalid(f"{mode} padding {pair} needs a longer axis than {size}, in x {x}")
        shape = check.shape(cls, [size + sum(pair) for size, pair in zip(x.shape, found, strict=True)])
        return cls(x, found, mode, fill, TensorIr(new(), shape, dtype))


@attrs.frozen
class CastOpIr(Movement, Elementwise):
    """Converts to ``dtype``. A float becomes an integer by dropping its fraction."""

    x: TensorIr
    dtype: DType
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dtype: DTypeLike, new: NewHandle) -> Self:
        check.dtypes(cls, check.ANY, x=x)
        target = check.dtype(cls, "dtype", dtype)
        return cls(x, target, TensorIr(new(), x.shape, target))
