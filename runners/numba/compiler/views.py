"""Arrays as they are known before a program runs: their shapes, and the layout of their elements in a buffer."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from ir.dtype import Array
from ir.tensor import Shape
from runners.numba.compiler.values import Type


@attrs.frozen(eq=False)
class Buffer:
    """Memory that a program allocates or is given when it runs, or else that of ``array``, such as a table."""

    size: int = 0
    array: Array | None = None


@attrs.frozen(eq=False, kw_only=True)
class Weight(Buffer):
    """Memory that is the same at each run of a step: the operand at ``source``, or ``source(builder, *arguments)``.

    It holds no data, so the layers of a model can share a program. ``fits_bf16`` says that its f32 elements lose
    nothing as bf16, like those of a checkpoint that was saved so.
    """

    source: int | Callable[..., "View"]
    arguments: tuple[Hashable, ...] = ()
    fits_bf16: bool = False


@functools.cache
def operand_at(position: int, fits_bf16: bool = False) -> Weight:
    return Weight(source=position, fits_bf16=fits_bf16)


@attrs.define(unsafe_hash=True, on_setattr=attrs.setters.NO_OP)  # Never changed, but a frozen one is slow to make.
class View:
    """``strides`` and ``offset`` count elements. An axis of one element has a stride of 0."""

    buffer: Buffer
    dtype: Type
    shape: Shape
    strides: Shape
    offset: int = 0

    def __attrs_post_init__(self) -> None:
        if 1 in self.shape or 0 in self.shape:
            self.strides = tuple([stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True)])

    @classmethod
    def of(cls, array: Array, buffer: Buffer | None = None) -> "View":
        """``array`` itself, or its layout in another ``buffer``."""
        strides = tuple([stride // array.itemsize for stride in array.strides])
        return cls(buffer or Buffer(array=array), array.dtype, array.shape, strides)

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: Type, order: Iterable[int] | None = None) -> "View":
        """All of a new buffer, with the axes in ``order`` from the outermost to the innermost."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(list(range(len(shape)) if order is None else order)):
            strides[axis], size = size, size * shape[axis]
        return cls(Buffer(size * dtype.itemsize), dtype, tuple(shape), tuple(strides))

    @property
    def is_constant(self) -> bool:
        return type(self.buffer) is Weight

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost."""
        return sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]) or -math.inf)

    def __getitem__(self, index: Any) -> "View":
        """Takes integers, slices, None and one ellipsis, as NumPy does."""
        items = list(index) if isinstance(index, tuple) else [index]
        items += [...] * (... not in items)
        at, used = items.index(...), sum(item is not None for item in items) - 1
        items[at : at + 1] = [slice(None)] * (self.ndim - used)
        axes, kept, offset = iter(self.axes), [], self.offset
        for item in items:
            size, stride = (1, 0) if item is None else next(axes)
            elements = range(size)[slice(None) if item is None else item]
            offset += stride * (elements if isinstance(elements, int) else elements.start)
            if isinstance(elements, range):
                kept.append((len(elements), stride * elements.step))
        return self.with_axes(kept, offset)

    def along(self, axis: int, item: slice | int | None) -> "View":
        """Indexes one axis."""
        return self[(*[slice(None)] * axis, item)]

    def inner(self, start: int) -> "View":
        """The axes from ``start`` on, at index 0 of those before."""
        return View(self.buffer, self.dtype, self.shape[start:], self.strides[start:], self.offset)

    def at_least(self, ndim: int) -> "View":
        """With leading axes of size 1, if it has fewer than ``ndim``."""
        return self if self.ndim >= ndim else self.broadcast_to((1,) * (ndim - self.ndim) + self.shape)

    def transpose(self, *order: int) -> "View":
        return self.with_axes([(self.shape[axis], self.strides[axis]) for axis in order])

    def moved(self, source: int, target: int) -> "View":
        order = [axis for axis in range(self.ndim) if axis != source % self.ndim]
        order.insert(target % self.ndim, source)
        return self.transpose(*order)

    def split(self, axis: int, parts: int) -> "View":
        """One axis as two, of which the first has ``parts`` elements."""
        axes, axis = self.axes, axis % self.ndim
        size, stride = axes[axis]
        axes[axis : axis + 1] = [(parts, stride * (size // parts)), (size // parts, stride)]
        return self.with_axes(axes)

    def flat(self, start: int, stop: int) -> "View":
        """Merges some axes into one. They must be contiguous in memory."""
        (axis,) = coalesced([self.with_axes(self.axes[start:stop])])[0].at_least(1).axes
        return self.with_axes([*self.axes[:start], axis, *self.axes[stop:]])

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements in another shape, unless that takes a copy."""
        runs, strides = coalesced([self])[0].axes, []
        left, stride = 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return View(self.buffer, self.dtype, shape, tuple(strides[::-1]), self.offset)

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        return View(self.buffer, self.dtype, shape, (0,) * (len(shape) - self.ndim) + self.strides, self.offset)

    def windows(self, axis: int, count: int, step: int, taps: int, gap: int) -> "View":
        """One axis as ``count`` windows, with a new last axis for their taps."""
        axes = self.axes
        size, stride = axes[axis]
        if (count - 1) * step + (taps - 1) * gap >= size:
            raise IndexError(f"{count} windows of {taps} taps do not fit in {size} elements")
        axes[axis] = (count, stride * step)
        return self.with_axes([*axes, (taps, stride * gap)])

    def offsets(self, start: int, stop: int) -> "View":
        """A table of the offset of each element of some axes, in row-major order."""
        return _offsets(tuple(self.axes[start:stop]))

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The size and the stride of each axis."""
        return list(zip(self.shape, self.strides, strict=True))

    def with_axes(self, axes: list[tuple[int, int]], offset: int | None = None) -> "View":
        shape, strides = zip(*axes, strict=True) if axes else ((), ())
        return View(self.buffer, self.dtype, shape, strides, self.offset if offset is None else offset)


@functools.lru_cache(16)
def _offsets(axes: tuple[tuple[int, int], ...]) -> View:
    table = np.zeros(1, np.int64)
    for size, stride in axes:
        table = np.add.outer(table, np.arange(size, dtype=np.int64) * stride).ravel()
    return View.of(table)


def cdiv(dividend: int, divisor: int) -> int:
    """Division that rounds up."""
    return -(-dividend // divisor)


def coalesced(views: Sequence[View]) -> list[View]:
    """Views of one shape, with their axes merged wherever that keeps the order of the elements in all of them."""
    axes: list[tuple[int, Shape]] = []
    for size, strides in zip(views[0].shape, zip(*(view.strides for view in views), strict=True), strict=True):
        if axes and axes[-1][1] == tuple([stride * size for stride in strides]):
            axes[-1] = (axes[-1][0] * size, strides)
        elif size > 1:
            axes.append((size, strides))
    return [view.with_axes([(size, strides[index]) for size, strides in axes]) for index, view in enumerate(views)]
