"""Ways to rearrange and index a tensor that both importers use."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ir.dtype import Array
from router import ops
from router.shorthands import reshape
from router.tensor import Tensor


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == list(range(x.ndim)) else ops.permute(x, tuple(order))


def subscript(x: Tensor, axis: int, index: slice | int) -> Tensor:
    return x[(slice(None),) * axis + (index,)]


def put_slice(x: Tensor, source: Tensor, axis: int, part: slice) -> Tensor:
    """``x`` with ``source`` in place of a slice, whose step is positive."""
    size = x.shape[axis]
    start, end, step = part.indices(size)
    if step == 1:
        before = [ops.slice(x, axis, 0, start)] if start else []
        after = [ops.slice(x, axis, max(start, end), size)] if max(start, end) < size else []
        return ops.concat([*before, source, *after], axis)
    positions = np.arange(size)
    positions[part] = size + np.arange(source.shape[axis])
    return ops.index_select(ops.concat([x, source], axis), axis, positions)


def take(x: Tensor, axis: int, indices: Tensor | Array) -> Tensor:
    """As ``np.take``: the axes of ``indices`` replace ``axis``."""
    flat = reshape(indices, (indices.size,)) if isinstance(indices, Tensor) else indices.ravel()
    return reshape(ops.index_select(x, axis, flat), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def wrap_negative(indices: Tensor, size: Any) -> Tensor:
    """Counts negative indices from the end. Our ops refuse them."""
    return ops.where(indices < 0, indices + size, indices)
