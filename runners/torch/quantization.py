"""Quantised tensors. Integer products are taken in f64, which holds their sums exactly and which GPUs have too."""

import torch
from torch import Tensor

import ir
from ir.ops.window import Window
from runners.torch.arrays import DTYPES
from runners.torch.conv import correlate
from runners.torch.table import kernel


def _centred(x: Tensor, zero: Tensor | None, dtype: torch.dtype = torch.float64) -> Tensor:
    return x.to(dtype) if zero is None else x.to(dtype) - zero.to(dtype)


def _wrapped(sums: Tensor) -> Tensor:
    """The rounding is for kernels that transform their operands, and the i64 lets a large sum wrap around."""
    return sums.round().long().int()


@kernel(ir.QuantizeOpIr)
def quantize(op: ir.QuantizeOpIr, x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    steps, limits = (x / scale).round(), torch.iinfo(DTYPES[op.dtype])
    if zero_point is not None:
        steps = steps + zero_point.to(steps.dtype)
    return torch.where(steps > limits.min, steps.clamp(max=limits.max), limits.min).to(DTYPES[op.dtype])


@kernel(ir.DequantizeOpIr)
def dequantize(op: ir.DequantizeOpIr, x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return _centred(x, zero_point, scale.dtype) * scale


@kernel(ir.IntegerMatmulOpIr)
def integer_matmul(
    op: ir.IntegerMatmulOpIr, lhs: Tensor, rhs: Tensor, lhs_zero: Tensor | None, rhs_zero: Tensor | None
) -> Tensor:
    return _wrapped(_centred(lhs, lhs_zero) @ _centred(rhs, rhs_zero))


@kernel(ir.IntegerConvOpIr)
def integer_conv(
    op: ir.IntegerConvOpIr, x: Tensor, weight: Tensor, x_zero: Tensor | None, weight_zero: Tensor | None
) -> Tensor:
    if weight_zero is not None:
        weight_zero = weight_zero.reshape(-1, *[1] * (weight.ndim - 1))
    x, weight = _centred(x, x_zero), _centred(weight, weight_zero)
    return _wrapped(correlate(x, weight, None, Window.of_conv(op), op.options.groups))
