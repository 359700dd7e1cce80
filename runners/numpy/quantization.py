"""Quantised tensors. Integer products are taken in f64, which holds their sums exactly and which BLAS has."""

import numpy as np
import numpy.typing as npt

import ir
from ir.dtype import Array
from ir.ops.window import Window
from runners.numpy.conv import correlate
from runners.numpy.linear import matmul
from runners.numpy.table import kernel


def _centred(x: Array, zero: Array | None, dtype: npt.DTypeLike = np.float64) -> Array:
    steps = np.array(x, dtype)
    if zero is not None:
        steps -= zero.astype(dtype)
    return steps


def _wrapped(sums: Array) -> Array:
    """A float beyond the range of i32 has no defined conversion to it."""
    return np.asarray(sums, np.int64).astype(np.int32)


@kernel(ir.QuantizeOpIr)
def quantize(op: ir.QuantizeOpIr, x: Array, scale: Array, zero_point: Array | None) -> Array:
    steps, limits = np.asarray(x / scale), np.iinfo(op.dtype.numpy)
    np.rint(steps, out=steps)
    if zero_point is not None:
        steps += zero_point
    np.fmax(steps, limits.min, out=steps)
    return np.minimum(steps, limits.max, out=steps).astype(op.dtype.numpy)


@kernel(ir.DequantizeOpIr)
def dequantize(op: ir.DequantizeOpIr, x: Array, scale: Array, zero_point: Array | None) -> Array:
    steps = _centred(x, zero_point, scale.dtype)
    steps *= scale
    return steps


@kernel(ir.IntegerMatmulOpIr)
def integer_matmul(
    op: ir.IntegerMatmulOpIr, lhs: Array, rhs: Array, lhs_zero: Array | None, rhs_zero: Array | None
) -> Array:
    return _wrapped(matmul(op, _centred(lhs, lhs_zero), _centred(rhs, rhs_zero)))


@kernel(ir.IntegerConvOpIr)
def integer_conv(
    op: ir.IntegerConvOpIr, x: Array, weight: Array, x_zero: Array | None, weight_zero: Array | None
) -> Array:
    if weight_zero is not None:
        weight_zero = weight_zero.reshape(-1, *[1] * (weight.ndim - 1))
    x, weight = _centred(x, x_zero), _centred(weight, weight_zero)
    return _wrapped(correlate(x, weight, None, Window.of_conv(op), op.options.groups, op.out.shape[2:]))
