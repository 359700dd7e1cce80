"""Sorting and searching, order statistics, and running products and extremes."""

import math
from typing import Any

from ir import DType
from ir.dim import MAX_SIZE, bounds, same
from router import ops
from router.importers.torch.table import RULES, Call, along_an_axis, arange, cast, full, rule
from router.shorthands import expand, reshape
from router.tensor import Tensor


@rule("topk")
@along_an_axis
def _topk(call: Call, x: Tensor, k: int, dim: int, largest: bool, *_: Any) -> tuple[Tensor, ...]:
    return tuple(ops.topk(cast(x, DType.U8) if x.dtype is DType.BOOL else x, k, dim, largest))


@rule("sort.default sort.stable")
@along_an_axis
def _sort(call: Call, x: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return tuple(ops.sort(x, *options[-2:]))


@rule("cumprod")
@along_an_axis
def _cumprod(call: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    return ops.cumprod(cast(x, call.dtype), dim)


@rule("cummax.default cummin.default")
@along_an_axis
def _running_extremum(call: Call, x: Tensor, dim: int) -> tuple[Tensor, ...]:
    return tuple((ops.cummax if call.name.startswith("cummax") else ops.cummin)(x, dim))


def _at(call: Call, x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Tensor]:
    """The results of a reduction that chooses one element of each line."""
    return reshape(ops.gather(x, dim, index), call.shape), reshape(index, call.shape)


@rule("kthvalue.default")
@along_an_axis
def _kthvalue(call: Call, x: Tensor, k: int, dim: int, *_: Any) -> tuple[Tensor, Tensor]:
    return _at(call, x, dim, ops.slice(ops.argsort(x, dim), dim, k - 1, k))


def _median_index(call: Call, x: Tensor, dim: int) -> Tensor:
    """That of the lower of the middle values. A NaN is the median, but ``nanmedian`` leaves them out."""
    count, size = ops.sum(ops.equal(x, x), dim, keepdim=True), x.shape[dim]
    middle = ops.maximum(count - 1, 0) // 2
    rank = middle if call.name.startswith("nan") else ops.where(count < size, count, middle)
    return ops.gather(ops.argsort(x, dim), dim, rank)


@rule("median.dim nanmedian.dim")
@along_an_axis
def _median(call: Call, x: Tensor, dim: int, *_: Any) -> tuple[Tensor, Tensor]:
    return _at(call, x, dim, _median_index(call, x, dim))


@rule("median.default nanmedian.default")
def _median_of_all(call: Call, x: Tensor) -> Tensor:
    if same(x.size, 0) and x.dtype.is_float:
        return full((), math.nan, x.dtype)
    x = reshape(x, (x.size,))
    middle = reshape(ops.gather(x, 0, _median_index(call, x, 0)), ())
    if not x.dtype.is_float:
        return middle
    shared = ops.max(ops.where(x == middle, x, -math.inf))  # Equal elements share the gradient.
    return ops.where(ops.isnan(middle), middle, shared)


@rule("mode.default")
@along_an_axis
def _mode(call: Call, x: Tensor, dim: int, *_: Any) -> tuple[Tensor, Tensor]:
    """The last of the most frequent elements, and of several such values the smallest."""
    (values, order), size = ops.sort(x, dim), x.shape[dim]
    positions = reshape(arange(size), (size,) + (1,) * (x.ndim - dim % x.ndim - 1))
    previous = ops.gather(values, dim, expand(ops.maximum(positions - 1, 0), x.shape))
    run_starts = ops.cummax(ops.where(values == previous, 0, positions), dim).values
    return _at(call, x, dim, ops.gather(order, dim, ops.argmax(positions - run_starts, dim, keepdim=True)))


def _search(call: Call, rows: Tensor, values: Any, right: bool) -> Tensor:
    """Where each value would go in the sorted last axis of ``rows``, by a bisection that all take in step."""
    *batch, size = rows.shape
    shape = (*batch, math.prod(call.shape[len(batch) :]))
    values = reshape(values, shape) if call.shape else values
    rows = ops.pad(rows, [*[(0, 0)] * len(batch), (0, 1)])  # A search that is over may read past the end.
    low, high = full(shape, 0, DType.I64), full(shape, size, DType.I64)
    for _ in range(min(bounds(size)[1], MAX_SIZE).bit_length()):
        middle = (low + high) // 2
        is_before = RULES["gt" if right else "ge"](call, ops.gather(rows, -1, middle), values)  # Those promote.
        low, high = ops.where(is_before, low, ops.minimum(middle + 1, high)), ops.where(is_before, middle, high)
    return reshape(low, call.shape)


@rule("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(call: Call, rows: Tensor, values: Any, *options: Any) -> Tensor:
    _, right, side, sorter = options
    return _search(call, rows if sorter is None else ops.gather(rows, -1, sorter), values, right or side == "right")


@rule("bucketize.Tensor bucketize.Scalar")
def _bucketize(call: Call, values: Any, boundaries: Tensor, is_narrow: bool, right: bool) -> Tensor:
    return _search(call, boundaries, values, right)
