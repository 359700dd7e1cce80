"""Ways to rearrange and index a tensor that both importers use."""

import functools
from collections.abc import Callable
from typing import Any

from ir import DType
from ir.dim import maximum, minimum, possibly, same
from ir.dtype import Array
from ir.ops.shape import slice_start
from router import ops
from router.shorthands import permute, reshape
from router.tensor import Tensor


def subscript(x: Tensor, axis: int, index: slice | int) -> Tensor:
    return x[(slice(None),) * axis + (index,)]


def put_slice(x: Tensor, source: Tensor, axis: int, part: slice) -> Tensor:
    """``x`` with ``source`` in place of a slice, whose step is positive."""
    size, count, step = x.shape[axis], source.shape[axis], 1 if part.step is None else part.step
    start = slice_start(part.start, size)
    if same(step, 1):
        before = [ops.slice(x, axis, 0, start)] if possibly(start > 0) else []
        after = [ops.slice(x, axis, start + count, size)] if possibly(start + count < size) else []
        return ops.concat([*before, source, *after], axis)
    written = positions(x, count)
    chosen = ops.scatter(positions(x, size), 0, written * step + start, written + size)
    return ops.index_select(ops.concat([x, source], axis), axis, chosen)


def positions(like: Tensor, count: int) -> Tensor:
    """The integers from 0 up to ``count``, recorded where ``like`` is."""
    return like.client.arange(count, dtype=DType.I64)


def take(x: Tensor, axis: int, indices: Tensor | Array) -> Tensor:
    """As ``np.take``: the axes of ``indices`` replace ``axis``."""
    flat = reshape(indices, (indices.size,)) if isinstance(indices, Tensor) else indices.ravel()
    return reshape(ops.index_select(x, axis, flat), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def scatter_by(reduce: Any) -> Callable[[Tensor, int, Tensor, Any], Tensor]:
    """The scatter along an axis that combines elements as ``scatter_nd`` does with this ``reduce``."""
    return ops.scatter if reduce == "none" else functools.partial(ops.scatter_reduce, reduce=reduce)


def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    """As ``np.diagonal``: its axis goes last."""
    first, second = first % x.ndim, second % x.ndim
    x = permute(x, [*(dim for dim in range(x.ndim) if dim not in (first, second)), first, second])
    *others, rows, columns = x.shape
    row, column = maximum(-offset, 0), maximum(offset, 0)
    steps = positions(x, maximum(minimum(rows - row, columns - column), 0))
    return ops.index_select(reshape(x, (*others, rows * columns)), -1, steps * (columns + 1) + (row * columns + column))


def wrap_negative(indices: Tensor, size: Any) -> Tensor:
    """Counts negative indices from the end. Our ops refuse them."""
    return ops.where(indices < 0, indices + size, indices)
