"""Selection by value, without waiting to see how many elements there are."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dim import maximum
from ir.dtype import DType
from ir.tensor import TensorIr


@decomposition(ops.NonzeroOpIr)
def nonzero(b: Builder, op: ops.NonzeroOpIr) -> TensorIr:
    """Each position is written to its place in the result, or to one spare place after that."""
    mask = b.reshape(b.cast(op.x, DType.BOOL), (op.x.size,))
    ones = b.cast(mask, DType.I64)
    spare = b(ops.AsSizeOpIr, b.sum(ones, (0,)), op.size)
    places = b(ops.WhereOpIr, mask, b(ops.SubOpIr, b(ops.CumsumOpIr, ones, 0), 1), spare)
    positions = b.arange(op.x.size)
    flat = b(ops.ScatterOpIr, b(ops.FullOpIr, (op.size + 1,), 0, DType.I64), places, positions, 0)
    flat = b.crop(flat, (op.size,))
    if not op.x.ndim:
        return b.reshape(b.crop(flat, (0,)), op.out.shape)
    strides = [maximum(math.prod(op.x.shape[axis + 1 :]), 1) for axis in range(op.x.ndim)]
    columns = [
        b(ops.RemainderOpIr, b(ops.FloorDivOpIr, flat, stride), maximum(size, 1))
        for stride, size in zip(strides, op.x.shape, strict=True)
    ]
    return b(ops.StackOpIr, columns, 1)
