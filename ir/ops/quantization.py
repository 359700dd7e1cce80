"""Quantised tensors: small integers that stand for ``(x - zero_point) * scale``. An absent zero point is 0."""

from typing import Self

import attrs

from ir.dim import surely
from ir.dtype import DType, DTypeLike
from ir.op import OpIr
from ir.ops import check
from ir.ops.conv import Convolving, conv_geometry
from ir.ops.elementwise import Elementwise
from ir.ops.linear import product_shape
from ir.options import ConvOptions
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr

BYTES = frozenset({DType.U8, DType.I8})
QUANTIZED = BYTES | {DType.I16}


def _check_zero(op: check.Op, name: str, zero: TensorIr | None, dtype: DType, shape: Shape) -> None:
    """``zero`` is absent, or has ``dtype`` and broadcasts to ``shape``."""
    if zero is not None:
        check.dtypes(op, frozenset({dtype}), **{name: zero})
        check.broadcasts_to(op, name, zero, shape)


@attrs.frozen
class QuantizeOpIr(Elementwise):
    """``round(x / scale) + zero_point``, clamped to ``dtype``. Ties go to even, and NaN to the least of ``dtype``."""

    x: TensorIr
    scale: TensorIr
    zero_point: TensorIr | None
    dtype: DType
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, scale: TensorIr, zero_point: TensorIr | None, dtype: DTypeLike, new: NewHandle
    ) -> Self:
        check.dtypes(cls, check.FLOATS, x=x, scale=scale)
        check.broadcasts_to(cls, "scale", scale, x.shape)
        dtype = check.dtype(cls, "dtype", dtype, QUANTIZED)
        _check_zero(cls, "zero_point", zero_point, dtype, x.shape)
        return cls(x, scale, zero_point, dtype, TensorIr(new(), x.shape, dtype))


@attrs.frozen
class DequantizeOpIr(Elementwise):
    """``(x - zero_point) * scale``. The difference too is taken in floats, so it does not wrap around."""

    x: TensorIr
    scale: TensorIr
    zero_point: TensorIr | None
    out: Output

    @classmethod
    def create(cls, x: TensorIr, scale: TensorIr, zero_point: TensorIr | None, new: NewHandle) -> Self:
        check.dtypes(cls, QUANTIZED | {DType.I32}, x=x)
        dtype = check.dtypes(cls, check.FLOATS, scale=scale)
        check.broadcasts_to(cls, "scale", scale, x.shape)
        _check_zero(cls, "zero_point", zero_point, x.dtype, x.shape)
        return cls(x, scale, zero_point, TensorIr(new(), x.shape, dtype))


@attrs.frozen
class IntegerMatmulOpIr(OpIr):
    """``(lhs - lhs_zero) @ (rhs - rhs_zero)`` in i32. A zero point broadcasts, and is constant along the inner axis."""

    lhs: TensorIr
    rhs: TensorIr
    lhs_zero: TensorIr | None
    rhs_zero: TensorIr | None
    out: Output

    @classmethod
    def create(
        cls, lhs: TensorIr, rhs: TensorIr, lhs_zero: TensorIr | None, rhs_zero: TensorIr | None, new: NewHandle
    ) -> Self:
        lhs_dtype, rhs_dtype = check.dtypes(cls, BYTES, lhs=lhs), check.dtypes(cls, BYTES, rhs=rhs)
        shape = product_shape(cls, lhs, rhs)
        _check_zero(cls, "lhs_zero", lhs_zero, lhs_dtype, check.with_size(lhs, lhs.ndim - 1, 1))
        _check_zero(cls, "rhs_zero", rhs_zero, rhs_dtype, check.with_size(rhs, max(rhs.ndim - 2, 0), 1))
        return cls(lhs, rhs, lhs_zero, rhs_zero, TensorIr(new(), shape, DType.I32))

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.lhs.shape[-1]


@attrs.frozen
class IntegerConvOpIr(Convolving):
    """The convolution of ``x - x_zero`` with ``weight - weight_zero`` in i32, so padding stands for ``x_zero``.

    ``x_zero`` has no axes. ``weight_zero`` broadcasts to ``[out]``.
    """

    x: TensorIr
    weight: TensorIr
    x_zero: TensorIr | None
    weight_zero: TensorIr | None
    options: ConvOptions
    out: Output

    @classmethod
    def create(
        cls,
        x: TensorIr,
        weight: TensorIr,
        x_zero: TensorIr | None,
        weight_zero: TensorIr | None,
        options: ConvOptions,
        new: NewHandle,
    ) -> Self:
        x_dtype, weight_dtype = check.dtypes(cls, BYTES, x=x), check.dtypes(cls, BYTES, weight=weight)
        if not 3 <= x.ndim <= 5:
            raise cls.invalid(f"x {x} has rank {x.ndim}, but must have 3 to 5: [batch, channels, *sizes]")
        check.rank(cls, "weight", weight, x.ndim, "[out, in / groups, *kernel]")
        if surely(weight.size == 0):
            raise cls.invalid(f"weight {weight} is empty")
        options, shape = conv_geometry(cls, x, weight, options)
        _check_zero(cls, "x_zero", x_zero, x_dtype, ())
        _check_zero(cls, "weight_zero", weight_zero, weight_dtype, weight.shape[:1])
        return cls(x, weight, x_zero, weight_zero, options, TensorIr(new(), shape, DType.I32))
