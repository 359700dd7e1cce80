"""Quantised tensors: small integers that stand for ``(x - zero_point) * scale``. An absent zero point is 0."""

from typing import Any

import numpy as np

import ir
from ir.dtype import DType, DTypeLike
from ir.ops import check
from ir.ops.quantization import QUANTIZED
from ir.options import Padding, Sizes
from router.emit import emit
from router.tensor import Tensor, TensorLike


def _parameter(op: check.Op, name: str, value: Any, dtype: Any) -> Any:
    """A scale or a zero point as an operand. A NumPy number keeps its dtype, and one of Python's takes ``dtype``."""
    if isinstance(value, np.generic):
        return np.asarray(value)
    if dtype is None or not isinstance(value, int | float):
        return value
    dtype = check.dtype(op, "dtype", dtype)
    return np.asarray(check.scalar(op, name, value, dtype).value, dtype.numpy)


def _zero_of(op: check.Op, name: str, zero: Any, operand: TensorLike) -> Any:
    return _parameter(op, name, zero, getattr(operand, "dtype", None))


def quantize(
    x: TensorLike, scale: TensorLike | float, zero_point: TensorLike | int | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """``round(x / scale) + zero_point``, clamped to ``dtype``: u8, i8 or i16. Ties go to even, and NaN to the least.

    ``scale`` has the dtype of ``x``, and ``zero_point`` has ``dtype``, which by default is its own, or else i8. Both
    broadcast to ``x``, and may be numbers.
    """
    op = ir.QuantizeOpIr
    dtype = check.dtype(op, "dtype", getattr(zero_point, "dtype", DType.I8) if dtype is None else dtype, QUANTIZED)
    like = getattr(x, "dtype", None)
    scale = _parameter(op, "scale", scale, None if like is None else check.dtype(op, "x's dtype", like, check.FLOATS))
    return emit(op, (x, scale, _parameter(op, "zero_point", zero_point, dtype)), dtype)[0]


def dequantize(x: TensorLike, scale: TensorLike | float, zero_point: TensorLike | int | None = None) -> Tensor:
    """``(x - zero_point) * scale``, in the dtype of ``scale``. That is f32 for a Python number.

    ``x`` is u8, i8, i16 or i32, and ``zero_point`` has its dtype. ``scale`` and ``zero_point`` broadcast to it.
    """
    op = ir.DequantizeOpIr
    return emit(op, (x, _parameter(op, "scale", scale, DType.F32), _zero_of(op, "zero_point", zero_point, x)))[0]


def integer_matmul(
    lhs: TensorLike, rhs: TensorLike, lhs_zero: TensorLike | int | None = None, rhs_zero: TensorLike | int | None = None
) -> Tensor:
    """``(lhs - lhs_zero) @ (rhs - rhs_zero)``, summed exactly in i32. Each operand is u8 or i8.

    A zero point has its operand's dtype and broadcasts to it: it is one number, one for each row of ``lhs``
    (``[..., rows, 1]``), or one for each column of ``rhs``.
    """
    op = ir.IntegerMatmulOpIr
    return emit(op, (lhs, rhs, _zero_of(op, "lhs_zero", lhs_zero, lhs), _zero_of(op, "rhs_zero", rhs_zero, rhs)))[0]


def integer_conv(
    x: TensorLike,
    weight: TensorLike,
    x_zero: TensorLike | int | None = None,
    weight_zero: TensorLike | int | None = None,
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
    op = ir.IntegerConvOpIr
    zeros = _zero_of(op, "x_zero", x_zero, x), _zero_of(op, "weight_zero", weight_zero, weight)
    return emit(op, (x, weight, *zeros), ir.ConvOptions(stride, padding, dilation, groups))[0]
