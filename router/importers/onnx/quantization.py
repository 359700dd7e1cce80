"""Quantised tensors, as integers and the arithmetic that ONNX defines on them. It is no faster than floats."""

from typing import Any

import numpy as np

from ir import DType
from ir.dim import same
from router import ops
from router.importers.onnx.conv import conv
from router.importers.onnx.table import Node, along, axis_of, dtype_of, recorder, rule
from router.shorthands import cast, reshape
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
    steps = cast(ops.round(cast(x, scale.dtype) / _broadcastable(scale, x, axis, block_size)), DType.F32)
    if zero is not None:
        steps = steps + cast(_broadcastable(zero, x, axis, block_size), DType.F32)
    limits = np.iinfo(dtype.numpy)
    return cast(ops.clamp(steps, limits.min, limits.max), dtype)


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


@rule("MatMulInteger")
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """In f64, which holds every sum exactly, and which runners have fast kernels for."""
    lhs, rhs = cast(a, DType.F64), cast(b, DType.F64)
    if a_zero is not None:
        lhs = lhs - cast(a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero, DType.F64)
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
