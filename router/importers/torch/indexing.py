"""Ops that take their indices from tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ir import DType
from ir.dim import dims_in, same, surely
from ir.dtype import Array
from ir.ops.shape import from_front, slice_start
from router import ops
from router.capturing import require
from router.gradients.variants import EVERY_WRITE, variant
from router.importers.movement import diagonal, put_slice, scatter_by, wrap_negative
from router.importers.rules import Refusal, plain
from router.importers.torch.table import Call, along_an_axis, arange, cast, constant, full, rule
from router.shorthands import expand, permute, reshape, wide
from router.tensor import Tensor
from runners.torch.arrays import to_numpy

_REDUCTIONS = {
    "add": "sum",
    "sum": "sum",
    "mean": "sum",
    "multiply": "prod",
    "prod": "prod",
    "amin": "min",
    "amax": "max",
}

rule("index_select")(along_an_axis(plain(ops.index_select)))


@rule("gather")
@along_an_axis
def _gather(call: Call, x: Tensor, dim: int, index: Tensor, *_: Any) -> Tensor:
    return ops.gather(x, dim, index) if not same(index.size, 0) else full(call.shape, 0, call.dtype)


def _scattering(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wraps the rule of a scatter. With an empty index that writes nothing, and PyTorch checks no shape."""

    def scatter(call: Call, x: Tensor, dim: int, index: Tensor, source: Any, *options: Any) -> Tensor:
        if same(index.size, 0):
            return x
        source = source if isinstance(source, Tensor) else full(index.shape, source, x.dtype)
        return along_an_axis(function)(call, x, dim, index, source, *options)

    return scatter


rule("scatter_add")(_scattering(plain(ops.scatter_add)))


@rule("scatter.src scatter.value scatter.reduce scatter.value_reduce")
@_scattering
def _scatter(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, how: str | None = None) -> Tensor:
    return (_overwrite if how is None else scatter_by(_REDUCTIONS[how]))(x, dim, index, source)


def _overwrite(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    with variant(EVERY_WRITE):
        return ops.scatter(x, dim, index, source)


@rule("scatter_reduce.two")
@_scattering
def _scatter_reduce(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, own: bool) -> Tensor:
    x, source, reduce = wide(x), wide(source), _REDUCTIONS[how]
    start = x if own else ops.scatter(x, dim, index, _identity(reduce, x.dtype))
    if not own and reduce in ("min", "max") and call.node and x.dtype.is_float:
        # An element of x that equals the result takes a share of the gradient, which PyTorch then drops.
        result = ops.stop_gradient(scatter_by(reduce)(start, dim, index, source))
        tied = ops.where(x == result, result, _identity(reduce, x.dtype))
        start = ops.scatter(x, dim, index, ops.gather(tied, dim, index))
    total = scatter_by(reduce)(start, dim, index, source)
    if how != "mean":
        return total
    counts = ops.maximum(ops.scatter_add(full(x.shape, own, x.dtype), dim, index, full(index.shape, 1, x.dtype)), 1)
    return total / counts if x.dtype.is_float else total // counts


def _identity(reduce: str, dtype: DType) -> float:
    """The value that changes no result of the reduction."""
    if reduce in ("sum", "prod"):
        return int(reduce == "prod")
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).max if reduce == "min" else np.iinfo(dtype.numpy).min
    return (math.inf if reduce == "min" else -math.inf) if dtype.is_float else reduce == "min"


@rule("index_reduce")
@_scattering
def _index_reduce(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, *options: Any) -> Tensor:
    index = reshape(index, (index.size,) + (1,) * (x.ndim - dim % x.ndim - 1))
    return _scatter_reduce(call, x, dim, expand(index, source.shape), source, *options)


@rule("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Tensor, source: Tensor, *options: int) -> Tensor:
    return put(x, diagonal(reshape(arange(x.size), x.shape), *options), source)


def put(x: Tensor, positions: Tensor, source: Tensor) -> Tensor:
    """``x`` with the elements of ``source`` at these flat positions."""
    flat, positions, source = (reshape(one, (one.size,)) for one in (x, positions, cast(source, x.dtype)))
    return reshape(ops.scatter(flat, 0, positions, source), x.shape)


def from_start(index: int, size: int) -> int:
    """An index that may count from the end of an axis, counted from its start. A trace has no guard on its range."""
    require(index >= -size, "an index")
    require(index < size, "an index")
    return from_front(index, size)


@rule("slice_scatter")
def _slice_scatter(call: Call, x: Tensor, source: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
    if call.node and same(step, 1) and surely(source.size > 0) and surely(4 * source.size <= x.size):
        # As for one layer of a cache. Unlike a concatenation, this can work in place.
        first = full((), slice_start(start, x.shape[dim]), DType.I64)
        return ops.dynamic_update_slice(x, cast(source, x.dtype), dim, first)
    return source if same(source.shape, x.shape) else put_slice(x, cast(source, x.dtype), dim, slice(start, end, step))


@rule("select_scatter")
def _select_scatter(call: Call, x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    index = from_start(index, x.shape[dim])
    return _slice_scatter(call, x, ops.unsqueeze(source, dim % x.ndim), dim, index, index + 1, 1)


class _AdvancedIndex:
    """Advanced indexing, as one flat index into the middle axis of ``x`` seen as ``[before, indexed, after]``."""

    def __init__(self, call: Call, x: Tensor, indices: list[Tensor | None]) -> None:
        given = {dim: index for dim, index in enumerate(indices) if index is not None}
        if any(index.dtype in (DType.BOOL, DType.U8) for index in given.values()):
            raise Refusal("a mask as an index picks a number of elements that depends on the data; use torch.where")
        dims = list(given)
        first = dims[0] if dims[-1] - dims[0] < len(dims) else 0  # Axes that are not adjacent go to the front.
        others = [dim for dim in range(x.ndim) if dim not in given]
        self.order = [*others[:first], *dims, *others[first:]]
        self.moved = permute(x, self.order)
        before, after = self.moved.shape[:first], self.moved.shape[first + len(dims) :]
        count = math.prod(x.shape[dim] for dim in dims)
        self.block = reshape(self.moved, (math.prod(before), count, math.prod(after)))

        sizes, values = [x.shape[dim] for dim in dims], [call.value_of(index) for index in given.values()]
        if all(value is not None for value in values) and not dims_in(sizes):
            positions = _positions(values, sizes)
            flat, self.takes_all = constant(positions), np.array_equal(positions.ravel(), np.arange(count))
        else:
            flat, self.takes_all = _flat_index(list(given.values()), sizes), False
        self.shape = (*before, *flat.shape, *after)
        self.index = reshape(flat, (math.prod(flat.shape),))


def _positions(indices: list[Any], sizes: list[int]) -> Array:
    flat = np.zeros((), np.int64)
    for index, size in zip(map(to_numpy, indices), sizes, strict=True):
        if ((index < -size) | (index >= size)).any():
            raise Refusal(f"an index is out of range for an axis of size {size}")
        flat = flat * size + index % size
    return np.asarray(flat)


def _flat_index(indices: list[Tensor], sizes: list[int]) -> Tensor:
    flat, *rest = (wrap_negative(cast(index, DType.I64), size) for index, size in zip(indices, sizes, strict=True))
    for index, size in zip(rest, sizes[1:], strict=True):
        inside = (index >= 0) & (index < size)  # Or it would land in another row, and not fail.
        flat = ops.where(inside, flat * size + index, -1)
    return flat


@rule("index.Tensor _unsafe_index")
def _index(call: Call, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    advanced = _AdvancedIndex(call, x, indices)
    if advanced.takes_all:
        return reshape(advanced.block, advanced.shape)
    return reshape(ops.index_select(advanced.block, 1, advanced.index), advanced.shape)


@rule("take")
def _take(call: Call, x: Tensor, index: Tensor) -> Tensor:
    return _index(call, reshape(x, (x.size,)), [index])


@rule("index_put _unsafe_index_put _index_put_impl")
def _index_put(
    call: Call, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool, *_: Any
) -> Tensor:
    values = cast(values, x.dtype)
    (dim, mask), *more = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if mask.dtype is DType.BOOL and not more:
        rest = x.ndim - dim - mask.ndim
        if same(math.prod(values.shape[: max(values.ndim - rest, 0)]), 1):  # One value for all selected positions.
            values = reshape(values, values.shape[max(values.ndim - rest, 0) :])
            return ops.where(reshape(mask, mask.shape + (1,) * rest), x + values if accumulate else values, x)
    advanced = _AdvancedIndex(call, x, indices)
    overwrite = ops.scatter if call.is_part_of("index_fill") else _overwrite  # That counts a repeated index once.
    write = ops.scatter_add if accumulate else overwrite
    values = expand(reshape(values, values.shape[max(values.ndim - len(advanced.shape), 0) :]), advanced.shape)
    if not more and mask.ndim == 1:  # As in index_copy_. With no reshapes around it, a CUDA graph writes in place.
        index = reshape(advanced.index, tuple(size if axis == dim else 1 for axis, size in enumerate(values.shape)))
        return write(x, dim, expand(index, values.shape), values)
    shape = (advanced.block.shape[0], advanced.index.shape[0], advanced.block.shape[2])
    index = expand(reshape(advanced.index, (1, shape[1], 1)), shape)
    written = write(advanced.block, 1, index, reshape(values, shape))
    return permute(reshape(written, advanced.moved.shape), np.argsort(advanced.order).tolist())


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if same(source.size, 0):
        return expand(x, call.shape)
    mask = expand(mask, call.shape)
    source = ops.pad(reshape(source, (source.size,)), [(1, 0)])  # For the elements before the first that is set.
    positions = ops.cumsum(ops.reshape(mask, -1), 0)
    return ops.where(mask, reshape(ops.index_select(source, 0, positions), call.shape), x)


@rule("put")
def _put(call: Call, x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat, index, source = (reshape(one, (one.size,)) for one in (x, index, source))
    return reshape(_index_put(call, flat, [index], source, accumulate), x.shape)


@rule("nonzero_static")
def _nonzero_static(call: Call, x: Tensor, count: int, fill: int) -> Tensor:
    """Each element that is not zero writes its position to its row. A spare row takes the others."""
    if same(math.prod(call.shape), 0) or same(x.size, 0):
        return full(call.shape, fill, DType.I64)
    is_set = reshape(cast(x, DType.BOOL), (x.size,))
    rows = ops.where(is_set, ops.minimum(ops.cumsum(is_set, 0) - 1, count), count)
    flat = ops.scatter(full((count + 1,), -1, DType.I64), 0, rows, arange(x.size))[:-1]
    columns = [flat // math.prod(x.shape[axis + 1 :]) % size for axis, size in enumerate(x.shape)]
    return ops.where(flat[:, None] < 0, fill, ops.stack(columns, 1))
