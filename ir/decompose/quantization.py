"""Quantised tensors by casts and arithmetic."""

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dtype import DType
from ir.op import OP_CLASSES
from ir.tensor import TensorIr


def _centred(b: Builder, x: TensorIr, zero: TensorIr | None, dtype: DType) -> TensorIr:
    return b.cast(x, dtype) if zero is None else b(ops.SubOpIr, b.cast(x, dtype), b.cast(zero, dtype))


@decomposition(ops.QuantizeOpIr)
def quantize(b: Builder, op: ops.QuantizeOpIr) -> TensorIr:
    steps, limits = b(ops.RoundOpIr, b(ops.DivOpIr, op.x, op.scale)), np.iinfo(op.dtype.numpy)
    steps = b.add(steps, op.zero_point and b.cast(op.zero_point, steps.dtype))
    return b(ops.WhereOpIr, b(ops.GreaterOpIr, steps, limits.min), b(ops.MinimumOpIr, steps, limits.max), limits.min)


@decomposition(ops.DequantizeOpIr)
def dequantize(b: Builder, op: ops.DequantizeOpIr) -> TensorIr:
    return b.mul(_centred(b, op.x, op.zero_point, op.scale.dtype), op.scale)


@decomposition(ops.IntegerMatmulOpIr)
def integer_matmul(b: Builder, op: ops.IntegerMatmulOpIr) -> TensorIr:
    return b(ops.MatmulOpIr, _centred(b, op.lhs, op.lhs_zero, DType.I32), _centred(b, op.rhs, op.rhs_zero, DType.I32))


@decomposition(ops.IntegerConvOpIr)
def integer_conv(b: Builder, op: ops.IntegerConvOpIr) -> TensorIr:
    """In f64. The rounding is for kernels that transform their operands, and the i64 lets a large sum wrap around."""
    zero = op.weight_zero and b.reshape(op.weight_zero, (op.weight_zero.size, *[1] * (op.x.ndim - 1)))
    x, weight = _centred(b, op.x, op.x_zero, DType.F64), _centred(b, op.weight, zero, DType.F64)
    return b.cast(b(ops.RoundOpIr, b(OP_CLASSES[f"conv{x.ndim - 2}d"], x, weight, None, op.options)), DType.I64)
