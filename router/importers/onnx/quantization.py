"""Quantised tensors, and the products and convolutions of their integers."""

from typing import Any

from ir import DType
from ir.dim import same
from router import ops
from router.importers.onnx.table import Node, along, axis_of, constant, dtype_of, recorder, rule
from router.importers.onnx.window import spatial_rank, window_options
from router.shorthands import cast, reshape, wide
from router.tensor import Tensor


def _simplest(zero: Tensor | None) -> Tensor | None:
    """A constant zero point as None if it is all zeros, or as one number if it has no other. Kernels then do less."""
    if zero is None or not recorder().knows(zero) or not (points := recorder().value(zero)).size:
        return zero
    if not points.any():
        return None
    return constant(points.flat[0], zero.dtype) if points.size > 1 and points.min() == points.max() else zero


def _broadcastable(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A per-tensor, per-axis or per-block scale or zero point, shaped to broadcast against ``x``."""
    if same(parameter.size, 1):
        return reshape(parameter, ())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return ops.index_select(parameter, axis, recorder().arange(x.shape[axis]) // block_size)
    return along(parameter, axis, x.ndim)  # type: ignore[no-any-return]


def _parameters(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int) -> list[Any]:
    return [None if one is None else _broadcastable(one, x, axis, block_size) for one in (scale, _simplest(zero))]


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
    scale, zero = _parameters(x, scale, zero, axis, block_size)
    return ops.quantize(cast(x, scale.dtype), scale, zero, dtype)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """All zeros get a scale of 1, as in ONNX Runtime. ONNX's definition would divide by zero."""
    low, high = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero = ops.quantize(-low, scale, dtype=DType.U8)
    return ops.quantize(x, scale, zero), scale, zero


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
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = scale if scale.dtype is dtype else wide(scale)
    return cast(ops.dequantize(x, *_parameters(x, scale, zero, axis, block_size)), dtype)


def _by_row(parameter: Tensor, matrix: Tensor) -> Tensor:
    if same(parameter.size, 1):
        return reshape(parameter, ())
    return parameter[:, None] if parameter.ndim == 1 and matrix.ndim > 1 else parameter


@rule("MatMulInteger")
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero = _simplest(a_zero)
    return ops.integer_matmul(a, b, None if a_zero is None else _by_row(a_zero, a), _simplest(b_zero))


@rule("ConvInteger")
def conv_integer(
    node: Node,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Tensor:
    spatial_rank(x)
    x_zero, options = _simplest(x_zero), window_options(x, weight.shape[2:], **window)
    x_zero = None if x_zero is None else reshape(x_zero, ())
    return ops.integer_conv(x, weight, x_zero, _simplest(weight_zero), groups=group, **options)


def requantized(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    """With one factor in f32, as ONNX Runtime has it, so that the same sums round the same way."""
    steps = cast(sums, DType.F32) * (scale / reshape(wide(y_scale), ()))
    return ops.quantize(steps, 1, _simplest(reshape(y_zero, ())), y_zero.dtype)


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
    return requantized(sums, wide(_by_row(a_scale, a)) * wide(b_scale), y_scale, y_zero)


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
    return requantized(sums, reshape(x_scale, ()) * along(weight_scale, 1, x.ndim), y_scale, y_zero)
