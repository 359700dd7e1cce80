"""Reductions over axes."""

import math
from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from ir.ops.reduction import ArgExtremum, Reduction
from ir.tensor import Shape
from runners.numpy.sorting import stable_order
from runners.numpy.sums import total
from runners.numpy.table import kernel

_UFUNCS: dict[type[ir.OpIr], np.ufunc] = {
    ir.MaxOpIr: np.maximum,
    ir.MinOpIr: np.minimum,
    ir.ProdOpIr: np.multiply,
    ir.AnyOpIr: np.logical_or,
    ir.AllOpIr: np.logical_and,
}


def average(x: Array, axes: Shape, keepdims: bool = False) -> Array:
    out = total(x, axes, keepdims)
    out /= math.prod(x.shape[axis] for axis in axes)
    return out


@kernel(*_UFUNCS)
def reduce(op: Reduction, x: Array) -> Any:
    return _UFUNCS[type(op)].reduce(x, op.dim, op.out.dtype.compute.numpy, keepdims=op.keepdim)


@kernel(ir.SumOpIr)
def reduce_sum(op: ir.SumOpIr, x: Array) -> Any:
    return total(x, op.dim, op.keepdim) if op.x.dtype.is_float else x.sum(op.dim, np.int64, keepdims=op.keepdim)


@kernel(ir.MeanOpIr)
def mean(op: ir.MeanOpIr, x: Array) -> Array:
    return average(x, op.dim, op.keepdim)


@kernel(ir.VarOpIr)
def var(op: ir.VarOpIr, x: Array) -> Any:
    squares = np.square(x - average(x, op.dim, keepdims=True))
    return total(squares, op.dim, op.keepdim) / max(math.prod(x.shape[axis] for axis in op.dim) - op.correction, 0)


@kernel(ArgExtremum)
def arg_extremum(op: ArgExtremum, x: Array) -> Array:
    count = math.prod(x.shape[axis] for axis in op.dim)
    rows = np.moveaxis(x, op.dim, range(-len(op.dim), 0)).reshape(op.out.size, count)
    found = rows.argmax(1) if isinstance(op, ir.ArgmaxOpIr) else rows.argmin(1)
    return np.asarray(found, np.int64).reshape(op.out.shape)


@kernel(ir.CumsumOpIr)
def cumsum(op: ir.CumsumOpIr, x: Array) -> Array:
    return (
        x.cumsum(op.dim, np.float64).astype(x.dtype, copy=False) if op.x.dtype.is_float else x.cumsum(op.dim, np.int64)
    )


@kernel(ir.TopkOpIr)
def topk(op: ir.TopkOpIr, x: Array) -> tuple[Array, Array]:
    indices = stable_order(x, op.dim, op.largest)[(slice(None),) * op.dim + (slice(op.k),)].copy()
    return np.take_along_axis(x, indices, op.dim), indices
