"""Sorting, and the running products and extremes along an axis."""

import numpy as np

import ir
from ir.dtype import Array
from ir.ops.sorting import RunningExtremum
from runners.numpy.table import kernel


def stable_order(x: Array, dim: int, descending: bool) -> Array:
    if descending:  # Sorting the reversed axis, and reversing the result, puts NaN first and keeps ties in order.
        return np.asarray(x.shape[dim] - 1 - np.flip(stable_order(np.flip(x, dim), dim, False), dim))
    return x.argsort(dim, stable=True).astype(np.int64, copy=False)


@kernel(ir.ArgsortOpIr)
def argsort(op: ir.ArgsortOpIr, x: Array) -> Array:
    return stable_order(x, op.dim, op.descending)


@kernel(ir.SortOpIr)
def sort(op: ir.SortOpIr, x: Array) -> tuple[Array, Array]:
    indices = stable_order(x, op.dim, op.descending)
    return np.take_along_axis(x, indices, op.dim), indices


@kernel(ir.CumprodOpIr)
def cumprod(op: ir.CumprodOpIr, x: Array) -> Array:
    return x.cumprod(op.dim, np.float64 if op.x.dtype.is_float else np.int64).astype(op.out.dtype.compute.numpy)


@kernel(RunningExtremum)
def running_extremum(op: RunningExtremum, x: Array) -> tuple[Array, Array]:
    extremes = (np.maximum if isinstance(op, ir.CummaxOpIr) else np.minimum).accumulate(x, op.dim)
    positions = np.arange(x.shape[op.dim], dtype=np.int64).reshape(-1, *(1,) * (x.ndim - op.dim - 1))
    indices = np.maximum.accumulate(positions * ((x == extremes) | np.isnan(x)), op.dim)
    return np.take_along_axis(x, indices, op.dim), indices
