"""Ops that make a tensor from numbers, or from another one's shape."""

import numpy as np

import ir
from ir.dtype import Array
from ir.ops.creation import FilledLike
from runners.numpy.table import kernel


@kernel(ir.FullOpIr, moves=True)
def full(op: ir.FullOpIr) -> Array:
    return np.full(op.shape, op.value.value, op.dtype.numpy)


@kernel(ir.ArangeOpIr, moves=True)
def arange(op: ir.ArangeOpIr) -> Array:
    return (op.start + np.arange(op.out.size, dtype=np.int64) * op.step).astype(op.dtype.numpy)


@kernel(ir.FullLikeOpIr, FilledLike, moves=True)
def full_like(op: ir.FullLikeOpIr | FilledLike, x: Array) -> Array:
    return np.full_like(x, op.fill_value.value, op.dtype.numpy)
