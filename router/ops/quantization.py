"""Quantised tensors: small integers that stand for ``(x - zero_point) * scale``. An absent zero point is 0."""

import ir
from ir.dtype import DTypeLike
from ir.options import Padding, Sizes
from router.emit import emit
from router.tensor import Tensor, TensorLike


def quantize(
    x: TensorLike, scale: TensorLike, zero_point: TensorLike | None = None, dtype: DTypeLike = ir.DType.I8
) -> Tensor:
    """``round(x / scale) + zero_point``, clamped to ``dtype``: u8, i8 or i16. Ties go to even, and NaN to the least.

    ``scale`` has the dtype of ``x``, and ``zero_point`` has ``dtype``. Both broadcast to ``x``.
    """
    return emit(ir.QuantizeOpIr, (x, scale, zero_point), dtype)[0]


def dequantize(x: TensorLike, scale: TensorLike, zero_point: TensorLike | None = None) -> Tensor:
    """``(x - zero_point) * scale``, in the dtype of ``scale``. ``x`` is u8, i8, i16 or i32; the rest broadcast."""
    return emit(ir.DequantizeOpIr, (x, scale, zero_point))[0]


def integer_matmul(
    lhs: TensorLike, rhs: TensorLike, lhs_zero: TensorLike | None = None, rhs_zero: TensorLike | None = None
) -> Tensor:
    """``(lhs - lhs_zero) @ (rhs - rhs_zero)``, summed exactly in i32. Each operand is u8 or i8.

    A zero point has its operand's dtype and broadcasts to it: it is one number, one for each row of ``lhs``
    (``[..., rows, 1]``), or one for each column of ``rhs``.
    """
    return emit(ir.IntegerMatmulOpIr, (lhs, rhs, lhs_zero, rhs_zero))[0]


def integer_conv(
    x: TensorLike,
    weight: TensorLike,
    x_zero: TensorLike | None = None,
    weight_zero: TensorLike | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """``conv1d``, ``conv2d`` or ``conv3d`` of ``x - x_zero`` with ``weight - weight_zero``, summed exactly in i32.

    Each operand is u8 or i8, and its zero point has its dtype. ``x_zero`` is one number, which padding stands for.
    ``weight_zero`` is one number, or one for each output channel.
    """
    options = ir.ConvOptions(stride, padding, dilation, groups)
    return emit(ir.IntegerConvOpIr, (x, weight, x_zero, weight_zero), options)[0]
