"""Ops that take their places from tensors."""

import math
from typing import Any

import numpy as np

from ir import DType
from router import ops
from router.importers.torch.table import Call, Refusal, cast, constant, expand, full, reshape, rule
from router.tensor import Tensor


@rule("embedding")
def _embedding(call: Call, weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return ops.embedding(weight, indices)


@rule("index_select")
def _index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.index_select(x, dim, index)


@rule("gather")
def _gather(call: Call, x: Tensor, dim: int, index: Tensor, *_: Any) -> Tensor:
    return ops.gather(x, dim, index)


@rule("scatter.src scatter.value")
def _scatter(call: Call, x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    return ops.scatter(x, dim, index, source if isinstance(source, Tensor) else full(index.shape, source, x.dtype))


@rule("scatter_add")
def _scatter_add(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return ops.scatter_add(x, dim, index, source)


@rule("slice_scatter")
def _slice_scatter(call: Call, x: Tensor, source: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
    if source.shape == x.shape:
        return source
    size, source = x.shape[dim], cast(source, x.dtype)
    start, end, step = slice(start, end, step).indices(size)
    if step == 1:
        parts = [ops.slice(x, dim, 0, start), source, ops.slice(x, dim, max(start, end), size)]
        return ops.concat([part for part in parts if part.shape[dim]], dim)
    positions = np.arange(size)
    positions[start:end:step] = size + np.arange(source.shape[dim])
    return ops.index_select(ops.concat([x, source], dim), dim, constant(positions))


@rule("select_scatter")
def _select_scatter(call: Call, x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return _slice_scatter(call, x, ops.unsqueeze(source, dim % len(x.shape)), dim, index, index + 1, 1)


class _Subscript:
    """Advanced indexing, as one flat index into the middle axis of ``x`` seen as ``[before, indexed, after]``."""

    def __init__(self, x: Tensor, indices: list[Tensor | None]) -> None:
        given = {dim: index for dim, index in enumerate(indices) if index is not None}
        if any(index.dtype in (DType.BOOL, DType.U8) for index in given.values()):
            raise Refusal("a mask as an index picks a number of elements that depends on the data; use torch.where")
        dims = list(given)
        first = dims[0] if dims[-1] - dims[0] < len(dims) else 0  # Axes that lie apart go to the front.
        others = [dim for dim in range(len(x.shape)) if dim not in given]
        self.order = [*others[:first], *dims, *others[first:]]
        self.moved = x if self.order == sorted(self.order) else ops.permute(x, self.order)
        before, after = self.moved.shape[:first], self.moved.shape[first + len(dims) :]
        cells = math.prod(x.shape[dim] for dim in dims)
        self.block = reshape(self.moved, (math.prod(before), cells, math.prod(after)))

        flat = _wrapped(given[dims[0]], x.shape[dims[0]])
        for dim in dims[1:]:
            index = _wrapped(given[dim], x.shape[dim])
            inside = (index >= 0) & (index < x.shape[dim])  # Or it would land in another row, and not fail.
            flat = ops.where(inside, flat * x.shape[dim] + index, -1)
        self.shape = (*before, *flat.shape, *after)
        self.index = reshape(flat, (math.prod(flat.shape),))


def _wrapped(index: Tensor, size: int) -> Tensor:
    index = cast(index, DType.I64)
    return ops.where(index < 0, index + size, index)


@rule("index.Tensor _unsafe_index")
def _index(call: Call, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    subscript = _Subscript(x, indices)
    return reshape(ops.index_select(subscript.block, 1, subscript.index), subscript.shape)


@rule("index_put _unsafe_index_put")
def _index_put(call: Call, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    values = cast(values, x.dtype)
    (dim, mask), *more = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if mask.dtype is DType.BOOL and not more:
        rest = len(x.shape) - dim - len(mask.shape)
        if math.prod(values.shape[: max(len(values.shape) - rest, 0)]) == 1:  # The same for each place that is picked.
            values = reshape(values, values.shape[max(len(values.shape) - rest, 0) :])
            return ops.where(reshape(mask, mask.shape + (1,) * rest), x + values if accumulate else values, x)
    subscript = _Subscript(x, indices)
    shape = (subscript.block.shape[0], subscript.index.shape[0], subscript.block.shape[2])
    values = reshape(values, values.shape[max(len(values.shape) - len(subscript.shape), 0) :])
    source = reshape(expand(values, subscript.shape), shape)
    index = expand(reshape(subscript.index, (1, shape[1], 1)), shape)
    written = (ops.scatter_add if accumulate else ops.scatter)(subscript.block, 1, index, source)
    return ops.permute(reshape(written, subscript.moved.shape), np.argsort(subscript.order).tolist())


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = expand(mask, call.shape)
    positions = ops.maximum(ops.cumsum(ops.reshape(mask, -1), 0) - 1, 0)
    return ops.where(mask, reshape(ops.index_select(ops.reshape(source, -1), 0, positions), call.shape), x)
