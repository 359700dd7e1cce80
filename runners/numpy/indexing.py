"""Ops that take their indices from a tensor."""

import math
from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from ir.tensor import Shape
from runners.errors import ExecutionError
from runners.numpy.shape import part_of
from runners.numpy.sums import as_accumulator
from runners.numpy.table import kernel

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def check_range(indices: Array, size: int) -> None:
    """NumPy would wrap a negative index around."""
    if indices.size == 1 and 0 <= indices.item() < size:
        return
    if indices.size and not 0 <= int(indices.min()) <= int(indices.max()) < size:
        flat = indices.reshape(-1).astype(np.int64)
        raise ExecutionError(f"index {flat[(flat < 0) | (flat >= size)][0]} is out of range for a size of {size}")


def _flat_indices(index: Array, dim: int, shape: Shape) -> Array:
    """The flat positions, in a tensor of ``shape``, that gather and scatter touch."""
    check_range(index, shape[dim])
    coordinates: list[Array] = list(np.indices(index.shape, sparse=True))
    coordinates[dim] = index
    flat, step = np.zeros(index.shape, np.intp), 1
    for axis in reversed(range(len(shape))):
        flat += coordinates[axis] * np.intp(step)
        step *= shape[axis]
    return flat


def _slice_at(start: Array, length: int, size: int) -> slice:
    first = start.item()
    if not 0 <= first <= size - length:
        raise ExecutionError(f"start {first} is out of range for {length} elements in a size of {size}")
    return slice(first, first + length)


@kernel(ir.IndexSelectOpIr, moves=True)
def index_select(op: ir.IndexSelectOpIr, x: Array, index: Array) -> Array:
    check_range(index, x.shape[op.dim])
    return rows_at(x, op.dim, index.reshape(-1))


def rows_at(x: Array, dim: int, index: Array) -> Array:
    """``take`` is faster, but would first copy all of an ``x`` that is not contiguous, and loop over an empty one."""
    return x.take(index, dim) if x.size and x.flags.c_contiguous else x[(slice(None),) * dim + (index,)]


@kernel(ir.GatherOpIr, moves=True)
def gather(op: ir.GatherOpIr, x: Array, index: Array) -> Array:
    return x.take(_flat_indices(index, op.dim, x.shape))


def _source(x: Array, index: Array, src: Any) -> Any:
    return src[tuple(map(slice, index.shape))] if isinstance(src, np.ndarray) else x.dtype.type(src)


@kernel(ir.ScatterOpIr, widen=False, in_place=True)
def scatter(op: ir.ScatterOpIr, x: Array, index: Array, src: Any, out: Array | None = None) -> Array:
    source = _source(x, index, src)
    out = x if out is x and x.flags.c_contiguous and src is not x and index is not x else x.copy()
    varying = {axis for axis, stride in enumerate(index.strides) if stride and index.shape[axis] > 1}
    if index.size and varying <= {op.dim}:
        # One list of positions for all the other axes, as for a cache's slots.
        line = index[(0,) * op.dim + (slice(None),) + (0,) * (x.ndim - op.dim - 1)]
        check_range(line, x.shape[op.dim])
        out[tuple([line if axis == op.dim else slice(size) for axis, size in enumerate(index.shape)])] = source
    else:
        out.reshape(-1)[_flat_indices(index, op.dim, x.shape).reshape(-1)] = np.reshape(source, -1)
    return out


@kernel(ir.ScatterAddOpIr, ir.ScatterReduceOpIr)
def scatter_reduce(op: ir.ScatterAddOpIr | ir.ScatterReduceOpIr, x: Array, index: Array, src: Any) -> Array:
    flat, out = _flat_indices(index, op.dim, x.shape).reshape(-1), as_accumulator(op, x.flatten())
    ufunc = _UFUNCS[op.reduce if isinstance(op, ir.ScatterReduceOpIr) else "sum"]
    ufunc.at(out, flat, np.asarray(_source(x, index, src), out.dtype).reshape(-1))
    return out.reshape(x.shape).astype(x.dtype, copy=False)


def _row_numbers(indices: Array, batch: Shape, sizes: Shape) -> Array:
    """The flat position of each tuple of coordinates, among the leading axes ``(*batch, *sizes)`` of a tensor."""
    rows = np.arange(math.prod(batch) if math.prod(indices.shape[:-1]) else 0)
    rows = rows.repeat(math.prod(indices.shape[len(batch) : -1]))
    for axis, size in enumerate(sizes):
        check_range(indices[..., axis], size)
        rows = rows * size + indices[..., axis].reshape(-1)
    return rows


@kernel(ir.GatherNdOpIr, moves=True)
def gather_nd(op: ir.GatherNdOpIr, x: Array, indices: Array) -> Array:
    batch = x.shape[: op.batch_dims]
    table = x.reshape(math.prod(batch + op.sizes), *x.shape[len(batch + op.sizes) :])
    return rows_at(table, 0, _row_numbers(indices, batch, op.sizes)).reshape(op.out.shape)


@kernel(ir.ScatterNdOpIr)
def scatter_nd(op: ir.ScatterNdOpIr, x: Array, indices: Array, updates: Array) -> Array:
    rows, width = _row_numbers(indices, (), op.sizes), math.prod(x.shape[len(op.sizes) :])
    out = as_accumulator(op, x.flatten()).reshape(math.prod(op.sizes), width)
    updates = updates.reshape(op.count, width).astype(out.dtype, copy=False)
    if op.reduce == "none":
        out[rows] = updates
    else:
        _UFUNCS[op.reduce].at(out, rows, updates)
    return out.reshape(x.shape).astype(x.dtype, copy=False)


@kernel(ir.DynamicSliceOpIr, moves=True)
def dynamic_slice(op: ir.DynamicSliceOpIr, x: Array, start: Array) -> Array:
    return part_of(x, op.dim, _slice_at(start, op.length, x.shape[op.dim]))


@kernel(ir.DynamicUpdateSliceOpIr, widen=False, in_place=True)
def dynamic_update_slice(
    op: ir.DynamicUpdateSliceOpIr, x: Array, update: Array, start: Array, out: Array | None = None
) -> Array:
    out = x if out is x else x.copy()
    out[(slice(None),) * op.dim + (_slice_at(start, update.shape[op.dim], x.shape[op.dim]),)] = update
    return out
