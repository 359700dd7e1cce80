"""Counts elements and groups equal ones, for ``nonzero``, ``unique`` and the importers. None of this is public."""

import math

import ir
from ir.dim import MAX_SIZE, bounds, minimum
from router.emit import emit, recorder_for
from router.ops.indexing import index_select, scatter
from router.ops.shape import concat, pad
from router.ops.sorting import argsort
from router.shorthands import cast, permute, reshape
from router.tensor import Tensor


def count_of(x: Tensor) -> int:
    """How many elements are not zero. A capture gives one tensor's count one name, however often it is asked."""
    recorder = recorder_for("nonzero", [x])
    handle = recorder.handle_of(x).id
    if (most := min(bounds(x.size)[1], MAX_SIZE)) == 0 or handle in recorder.counts:
        return recorder.counts.get(handle, 0)
    count = recorder.size_from(cast(x, ir.DType.BOOL).sum(), ir.Dim("count", 0, most))
    if recorder.is_capture:
        recorder.counts[handle] = count
    return count


def positions(mask: Tensor) -> Tensor:
    """Where ``mask``, once it is flat, is true."""
    count = count_of(mask)
    return emit(ir.NonzeroOpIr, (reshape(mask, [mask.size]),), count)[0].reshape(count)


class Groups:
    """The groups of equal elements of ``x``, or of equal slices along ``dim``, in ascending order.

    Args:
        consecutive: Only neighbours are grouped, and nothing is sorted.
    """

    def __init__(self, x: Tensor, dim: int | None, *, consecutive: bool = False) -> None:
        self._shape = x.shape if dim is None else (x.shape[dim],)
        self._x, self._dim = (reshape(x, [x.size]), 0) if dim is None else (x, dim % x.ndim)
        others = [axis for axis in range(self._x.ndim) if axis != self._dim]
        self._length, width = self._x.shape[self._dim], math.prod(self._x.shape[axis] for axis in others)
        rows = reshape(permute(self._x, [self._dim, *others]), (self._length, width))
        self._order = x.client.arange(self._length)
        for column in () if consecutive else reversed(range(width)):  # The sort is stable.
            self._order = self._order[argsort(rows[:, column][self._order])]
        rows = rows[self._order]
        changes = (rows[1:] != rows[:-1]).any(1)
        self._is_start = reshape(concat([x.client.ones(minimum(self._length, 1), "bool"), changes]), [self._length])
        self._starts = positions(self._is_start)

    def firsts(self) -> Tensor:
        """The position in ``x`` of the first member of each group."""
        return self._order[self._starts]

    def values(self) -> Tensor:
        return index_select(self._x, self._dim, self.firsts())

    def inverse(self) -> Tensor:
        """The group of each element or slice."""
        numbers = self._is_start.cumsum(0) - 1
        return reshape(scatter(numbers, 0, self._order, numbers), self._shape)

    def counts(self) -> Tensor:
        return pad(self._starts, [(0, 1)], value=self._length)[1:] - self._starts
