"""``x[...]``, with NumPy's semantics."""

import math
from typing import Any

import numpy as np

from ir import Dim, InvalidOpError
from ir.dim import differ, possibly, surely
from ir.dtype import Array
from ir.ops.shape import from_front
from router import ops
from router.arrays import as_array
from router.capturing import require
from router.ops import groups
from router.shorthands import reshape
from router.tensor import Tensor, own_handle


class BadIndexError(InvalidOpError, IndexError):
    """A subscript is invalid for its tensor."""


def index(x: Tensor, subscript: Any) -> Tensor:
    """Takes ints, slices, None, ``...``, and at most one tensor or array of indices, which must not be negative.

    A mask of bools may take the place of the indices. It covers as many axes as it has.
    """
    given = subscript if isinstance(subscript, tuple) else (subscript,)
    items = _expand_ellipsis(x, tuple(as_array(item) if isinstance(item, list) else item for item in given))
    _check_one_array(items)
    shape: list[int] = []
    axis = 0
    for item in items:
        if item is None:
            shape.append(1)
            continue
        if isinstance(item, slice):
            x = _sliced(x, axis, item)
            shape.append(x.shape[axis])
        elif isinstance(item, int | np.integer | Dim) and not isinstance(item, bool):
            x = _element(x, axis, item if type(item) is Dim else int(item))
        elif _is_mask(item):
            x = _masked(x, axis, item)
            shape.append(x.shape[axis])
        elif _is_array(item):
            x = ops.index_select(x, axis, item if item.ndim <= 1 else item.reshape(item.size))
            shape += item.shape
        else:
            raise BadIndexError(f"a subscript holds ints, slices, None, ... and one array of indices, not {item!r}")
        axis += 1
    return reshape(x, shape)


def _is_array(item: object) -> bool:
    return isinstance(item, Tensor | np.ndarray)


def _is_mask(item: Any) -> bool:
    return _is_array(item) and bool(item.dtype == "bool")


def _masked(x: Tensor, axis: int, mask: Tensor | Array) -> Tensor:
    """An array's count is known at once, and in a capture is a number."""
    before, covered, after = x.shape[:axis], x.shape[axis : axis + mask.ndim], x.shape[axis + mask.ndim :]
    if differ(covered, mask.shape):
        raise BadIndexError(f"a mask of shape {list(mask.shape)} does not fit {own_handle(x)} from axis {axis} on")
    for size, given in zip(covered, mask.shape, strict=True):
        require(size == given, "a mask")
    chosen = groups.positions(mask) if isinstance(mask, Tensor) else np.flatnonzero(mask)
    return ops.index_select(reshape(x, (*before, math.prod(covered), *after)), axis, chosen)


def _check_one_array(items: tuple[Any, ...]) -> None:
    """Rejects the subscripts for which NumPy would broadcast indices together or move their axis to the front."""
    advanced = [position for position, item in enumerate(items) if item is not None and not isinstance(item, slice)]
    arrays = sum(map(_is_array, items))
    if arrays > 1 or (arrays and advanced[-1] - advanced[0] >= len(advanced)):
        raise BadIndexError("a subscript may hold one array of indices, with any ints next to it; index in two steps")


def _expand_ellipsis(x: Tensor, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """The subscript with an item for each axis."""
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    missing = x.ndim - sum(item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(ellipses) > 1:
        raise BadIndexError(f"the subscript {items!r} has too many items for a tensor {own_handle(x)}")
    at = ellipses[0] if ellipses else len(items)
    return items[:at] + (slice(None),) * missing + items[at + 1 :]


def _element(x: Tensor, axis: int, position: int) -> Tensor:
    size = x.shape[axis]
    limits = size >= -position, size > position
    if not all(map(possibly, limits)):
        raise BadIndexError(f"index {position} is out of range for axis {axis}, which has size {size}")
    for limit in limits:
        require(limit, "slice")
    first = position if surely(position != -1) else from_front(position, size)
    return _sliced(x, axis, slice(first, first + 1))


def _sliced(x: Tensor, axis: int, item: slice) -> Tensor:
    if Dim in map(type, (x.shape[axis], item.start, item.stop)):
        return _sliced_by_name(x, axis, item)
    try:
        positions = range(x.shape[axis])[item]
    except (TypeError, ValueError) as error:
        raise BadIndexError(f"{item!r} is not a slice of whole numbers: {error}") from None
    if not positions:
        return ops.slice(x, axis, 0, 0)
    if len(positions) < x.shape[axis]:
        low, high = sorted((positions[0], positions[-1]))
        x = ops.slice(x, axis, low, high + 1, abs(positions.step) if len(positions) > 1 else 1)
    return ops.flip(x, axis) if positions.step < 0 else x


def _sliced_by_name(x: Tensor, axis: int, item: slice) -> Tensor:
    start, stop, step = item.start, item.stop, 1 if item.step is None else item.step
    if step < 0:  # In the reversed axis, the position i is at -1 - i, from whichever end i counts.
        x, step = ops.flip(x, axis), -step
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    return x if start is None and stop is None and step == 1 else ops.slice(x, axis, start, stop, step)
