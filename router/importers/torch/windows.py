"""Sliding windows as tables of positions, for the pools and convolutions that have no op: those of integers, above all.

A table is ``[windows, taps]``, and holds the position that each tap reads along one axis.
"""

from collections.abc import Sequence

from router import ops
from router.importers.movement import take
from router.importers.torch.table import arange
from router.tensor import Tensor


def sliding(count: int, kernel: int, stride: int, padding: int, dilation: int = 1) -> Tensor:
    """The table of ``count`` windows. A tap on the padding is negative, or past the end."""
    return arange(count)[:, None] * stride + (arange(kernel) * dilation - padding)


def inside(table: Tensor, size: int) -> Tensor:
    return ops.logical_and(table >= 0, table < size)


def read(x: Tensor, dim: int, table: Tensor) -> Tensor:
    """``x`` with an axis of windows and one of taps in place of ``dim``. A tap outside ``x`` reads 0."""
    size = x.shape[dim]
    padded = ops.pad(x, [(0, int(axis == dim)) for axis in range(x.ndim)])
    return take(padded, dim, ops.where(inside(table, size), table, size))


def from_last(x: Tensor, tables: Sequence[Tensor]) -> list[tuple[int, Tensor]]:
    """Pairs the tables with the last axes of ``x``, the last one first."""
    return list(enumerate(tables, x.ndim - len(tables)))[::-1]
