"""Quantised tensors, as integers and the arithmetic that ONNX defines on them. It is no faster than floats."""

from typing import Any

import numpy as np

from ir import DType
from ir.dim import same
from router import ops
from router.importers.onnx.conv import conv
from router.importers.onnx.table import Node, along, axis_of, dtype_of, recorder, rule
from router.shorthands import cast, reshape, wide
from router.tensor import Tensor


def _broadcastable(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A per-tensor, per-axis or per-block scale or zero point, shaped to broadcast against ``x``."""
    if same(parameter.size, 1):
        return reshape(parameter, ())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return ops.index_select(parameter, axis, recorder().arange(x.shape[axis]) // block_size)
    return along(parameter, axis, x.ndim)  # type: ignore[no-any-return]


@rule("QuantizeLinear")
def quantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else DType.U8 if zero is None else zero.dtype
    steps = cast(x, scale.dtype) / _broadcastable(scale, x, axis, block_size)
    return _saturated(steps, None if zero is None else _broadcastable(zero, x, axis, block_size), dtype)


def _saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    steps, limits = cast(ops.round(steps), DType.F32), np.iinfo(dtype.numpy)
    return cast(ops.clamp(steps if zero is None else steps + cast(zero, DType.F32), limits.min, limits.max), dtype)


@rule("DequantizeLinear")
def dequantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = cast(x, DType.F32)
    if zero is not None:
        steps = steps - cast(_broadcastable(zero, x, axis, block_size), DType.F32)
    values = steps * cast(_broadcastable(scale, x, axis, block_size), DType.F32)
    return cast(values, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _by_row(parameter: Tensor, matrix: Tensor) -> Tensor:
    if same(parameter.size, 1):
        return reshape(parameter, ())
    return parameter[:, None] if parameter.ndim == 1 and matrix.ndim > 1 else parameter


@rule("MatMulInteger")
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """In f64, which holds every sum exactly, and which runners have fast kernels for."""
    lhs, rhs = cast(a, DType.F64), cast(b, DType.F64)
    if a_zero is not None:
        lhs = lhs - cast(_by_row(a_zero, a), DType.F64)
    return cast(lhs @ (rhs if b_zero is None else rhs - cast(b_zero, DType.F64)), DType.I32)


@rule("ConvInteger")
def conv_integer(
    node: Node, x: Tensor, weight: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None, **rest: Any
) -> Tensor:
    x, weight = (
        cast(one, DType.F64) - (0 if zero is None else cast(_broadcastable(zero, one, 0, 0), DType.F64))
        for one, zero in ((x, x_zero), (weight, weight_zero))
    )
    return cast(conv(node, x, weight, **rest), DType.I32)


def _requantized(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    """With one factor in f32, as ONNX Runtime has it, so that the same sums round the same way."""
    factor = scale / reshape(wide(y_scale), ())
    return _saturated(cast(sums, DType.F32) * factor, reshape(y_zero, ()), y_zero.dtype)


@rule("QLinearMatMul")
def quantized_matmul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    return _requantized(sums, wide(_by_row(a_scale, a)) * wide(b_scale), y_scale, y_zero)


@rule("QLinearConv")
def quantized_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    sums = conv_integer(node, x, weight, x_zero, weight_zero, **window)
    sums = sums if bias is None else sums + along(bias, 1, x.ndim)
    return _requantized(sums, reshape(x_scale, ()) * along(weight_scale, 1, x.ndim), y_scale, y_zero)
