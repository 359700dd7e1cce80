"""Where a tensor's elements lie in its storage, and the ops that lead from one layout to another."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn.parameter import is_lazy

from ir import DType, Graph, Origin, Spec
from ir.tensor import MAX_RANK, Shape
from router import ops
from router.capturing import capture
from router.importers.movement import put_slice, take
from router.importers.torch.table import full
from router.origins import attributed_to
from router.shorthands import expand, permute, reshape
from router.tensor import Tensor
from runners.torch.arrays import OUR_DTYPES

_PAIRS = {torch.complex64: DType.F32, torch.complex128: DType.F64}
_CACHED = 4096


class Layout(NamedTuple):
    """Strides and the offset count elements. A complex tensor is real, with one more axis, of size 2."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def flat(cls, dtype: DType, nbytes: int) -> "Layout":
        return cls(dtype, (nbytes // dtype.itemsize,), (1,), 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """The bytes from its first element to its last."""
        return _span(self)

    @property
    def is_dense(self) -> bool:
        """Whether it has each element of its span, once."""
        return _is_dense(self)

    def contains(self, other: "Layout") -> bool:
        mine, theirs = self.span, other.span
        inside = mine.start <= theirs.start and theirs.stop <= mine.stop
        return inside and self.dtype is other.dtype and (self.is_dense or self == other)

    def overlaps(self, other: "Layout") -> bool:
        return self.span.start < other.span.stop and other.span.start < self.span.stop


def layout_of(tensor: torch.Tensor) -> Layout | None:
    """None for a tensor that a stream cannot hold: a sparse, nested or wrapped one, or one of another dtype."""
    dtype = OUR_DTYPES.get(tensor.dtype) or _PAIRS.get(tensor.dtype)
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and tensor.layout is torch.strided
    if not (dtype and is_plain) or tensor.is_nested or tensor.is_meta or is_lazy(tensor):
        return None
    try:
        has_memory = tensor.untyped_storage().data_ptr() or not tensor.numel()
        if not has_memory or tensor.ndim >= MAX_RANK or tensor.is_conj() or tensor.is_neg():
            return None
    except RuntimeError:  # It has no storage, as inside vmap.
        return None
    shape, strides, offset = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
    if tensor.dtype in _PAIRS:
        return Layout(dtype, (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset)
    return Layout(dtype, shape, strides, offset)


@functools.lru_cache(_CACHED)
def reading(base: Layout, view: Layout) -> Graph:
    """From the value of ``base`` to that of a view that it contains."""

    def read(x: Tensor) -> Tensor:
        if base.offset == view.offset and _steps(base) == _steps(view):
            return _arranged(x, base, view)
        if not (box := _box(base, view)):
            return take(_in_memory_order(x, base, (base.size,)), 0, _positions(x, base, view))
        shape, slices = box
        x = _in_memory_order(x, base, shape if slices else _sizes(view))
        for dim, part in slices.items():
            x = ops.slice(x, dim, part.start, part.stop, part.step)
        return _from_memory_order(x, view)

    return _graph(read, base)


@functools.lru_cache(_CACHED)
def writing(base: Layout, view: Layout) -> Graph:
    """From the value of ``base`` and a new value for a view that it contains, to the new value of ``base``."""

    def put(x: Tensor, source: Tensor, slices: list[tuple[int, slice]]) -> Tensor:
        if not slices:
            return reshape(source, x.shape)
        (dim, part), *rest = slices
        if rest:
            source = put(ops.slice(x, dim, part.start, part.stop, part.step), source, rest)
        sizes = (*x.shape[:dim], len(range(x.shape[dim])[part]), *x.shape[dim + 1 :])
        return put_slice(x, reshape(source, sizes), dim, part)

    def write(x: Tensor, source: Tensor) -> Tensor:
        if (box := _box(base, view)) and view.size == math.prod(_sizes(view)):
            shape, slices = box
            x = put(_in_memory_order(x, base, shape), _in_memory_order(source, view), list(slices.items()))
        else:
            positions, source = (reshape(one, (view.size,)) for one in (_positions(x, base, view), source))
            x = ops.scatter(_in_memory_order(x, base, (base.size,)), 0, positions, source)
        return _from_memory_order(x, base)

    return _graph(write, base, view)


@functools.lru_cache(_CACHED)
def zeros(layout: Layout) -> Graph:
    return _graph(lambda: full(layout.shape, 0, layout.dtype))


def _graph(function: Callable[..., Tensor], *layouts: Layout) -> Graph:
    with attributed_to(Origin("", 0)):
        return capture(function, *(Spec(layout.shape, layout.dtype) for layout in layouts))


@functools.lru_cache(_CACHED)
def _span(layout: Layout) -> range:
    count = 1 + sum((size - 1) * stride for size, stride in _steps(layout)) if layout.size else 0
    return range(layout.offset * layout.dtype.itemsize, (layout.offset + count) * layout.dtype.itemsize)


@functools.lru_cache(_CACHED)
def _is_dense(layout: Layout) -> bool:
    sizes = _sizes(layout)
    packed = all(stride == math.prod(sizes[place + 1 :]) for place, (_, stride) in enumerate(_steps(layout)))
    return packed and math.prod(sizes) == layout.size


def _axes(layout: Layout) -> list[int]:
    """The axes that move through memory, from the slowest to the fastest."""
    moving = [axis for axis, size in enumerate(layout.shape) if size > 1 and layout.strides[axis]]
    return sorted(moving, key=lambda axis: -layout.strides[axis])


def _steps(layout: Layout) -> list[tuple[int, int]]:
    return [(layout.shape[axis], layout.strides[axis]) for axis in _axes(layout)]


def _sizes(layout: Layout) -> Shape:
    return tuple(size for size, _ in _steps(layout))


def _order(layout: Layout) -> list[int]:
    """A permutation to memory order, which leaves the axes that do not move where they are."""
    moving = _axes(layout)
    rest = iter(moving)
    return [next(rest) if axis in moving else axis for axis in range(len(layout.shape))]


def _in_memory_order(x: Tensor, layout: Layout, shape: Shape | None = None) -> Tensor:
    x = permute(x, _order(layout))
    return x if shape is None else reshape(x, shape)


def _from_memory_order(x: Tensor, layout: Layout) -> Tensor:
    order = _order(layout)
    x = reshape(x, [layout.shape[axis] if layout.strides[axis] else 1 for axis in order])
    return expand(permute(x, [order.index(axis) for axis in range(len(order))]), layout.shape)


def _arranged(x: Tensor, base: Layout, view: Layout) -> Tensor:
    """The same axes in another order, with one ``permute`` at most."""
    places = dict(zip(_axes(view), _axes(base), strict=True))
    sources = iter([places[axis] for axis in sorted(places)])
    x = permute(x, [next(sources) if axis in places.values() else axis for axis in range(x.ndim)])
    sizes = [size if axis in places else 1 for axis, size in enumerate(view.shape)]
    return expand(reshape(x, sizes), view.shape)


def _box(base: Layout, view: Layout) -> tuple[Shape, dict[int, slice]] | None:
    """A shape for the memory of ``base``, and slices of its axes that select ``view``; None if there are none."""
    shape: list[int] = []
    slices = {}
    outer, offset = base.size, view.offset - base.offset
    for size, stride in [*_steps(view), (1, 1)]:
        block = math.gcd(stride, outer)
        (start, offset), step, length = divmod(offset, block), stride // block, outer // block
        if (last := start + (size - 1) * step) >= length:
            return None
        if size < length:
            slices[len(shape)] = slice(start, last + 1, step)
        shape += [length] * (length > 1)
        outer = block
    return tuple(shape), slices


def _positions(x: Tensor, base: Layout, view: Layout) -> Tensor:
    """The position of each of the view's elements in the memory of ``base``."""
    positions = full((), view.offset - base.offset, DType.I64)
    for size, stride in zip(view.shape, view.strides, strict=True):
        positions = ops.unsqueeze(positions, -1) + x.client.arange(size) * stride
    return positions
