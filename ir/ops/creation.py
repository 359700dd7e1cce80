"""Ops that make a tensor from numbers, or from another one's shape."""

import math
from typing import ClassVar, Self

import attrs

from ir.dim import MAX_SIZE, Dim, ceil_div, maximum, surely
from ir.dtype import DType, DTypeLike
from ir.ops import check
from ir.ops.shape import IndexBuilding, Movement
from ir.options import Sizes
from ir.schema import Output
from ir.tensor import NewHandle, Number, Scalar, Shape, TensorIr


@attrs.frozen
class FullOpIr(Movement):
    """A tensor with ``value`` in every element."""

    shape: Shape
    value: Scalar
    dtype: DType
    out: Output

    @classmethod
    def create(cls, shape: Sizes, value: Scalar | Number, dtype: DTypeLike, new: NewHandle) -> Self:
        sizes, found = check.shape(cls, shape), check.dtype(cls, "dtype", dtype)
        return cls(sizes, check.scalar(cls, "value", value, found), found, TensorIr(new(), sizes, found))


@attrs.frozen
class ArangeOpIr(IndexBuilding, Movement):
    """``start + i * step``, up to but not including ``end``."""

    start: int | float
    end: int | float
    step: int | float
    dtype: DType
    out: Output

    @classmethod
    def create(cls, start: float, end: float, step: float, dtype: DTypeLike, new: NewHandle) -> Self:
        found = check.dtype(cls, "dtype", dtype, check.NUMBERS)
        if Dim in map(type, (start, end, step)):
            return cls._named(start, end, step, found, new)
        start, end, step = (
            check.real(cls, name, value) if found.is_float else check.scalar(cls, name, value, DType.I64).value
            for name, value in (("start", start), ("end", end), ("step", step))
        )
        if step == 0:
            raise cls.invalid("step must not be 0")
        steps = (end - start) / step if found.is_float else -((start - end) // step)
        shape = check.shape(cls, math.ceil(min(max(steps, 0), 2 * MAX_SIZE)))
        if shape[0]:
            check.scalar(cls, "start", start, found)
            check.scalar(cls, "the last value", start + (shape[0] - 1) * step, found)
        return cls(start, end, step, found, TensorIr(new(), shape, found))

    @classmethod
    def _named(cls, start: float, end: float, step: float, dtype: DType, new: NewHandle) -> Self:
        """Beside a named size, the other bounds are whole numbers."""
        first, last, stride = (
            check.size(cls, name, int(value) if isinstance(value, float) and value.is_integer() else value)
            for name, value in (("start", start), ("end", end), ("step", step))
        )
        if surely(stride == 0):
            raise cls.invalid("step must not be 0")
        return cls(first, last, stride, dtype, TensorIr(new(), (maximum(ceil_div(last - first, stride), 0),), dtype))


@attrs.frozen
class FullLikeOpIr(Movement):
    """A tensor with the shape of ``x``, and by default its dtype, with ``fill_value`` in every element."""

    x: TensorIr
    fill_value: Scalar
    dtype: DType
    out: Output

    @classmethod
    def create(cls, x: TensorIr, fill_value: Scalar | Number, dtype: DTypeLike | None, new: NewHandle) -> Self:
        found = _dtype_like(cls, x, dtype)
        return cls(x, check.scalar(cls, "fill_value", fill_value, found), found, TensorIr(new(), x.shape, found))


@attrs.frozen
class FilledLike(Movement):
    fill_value: ClassVar[Scalar]
    x: TensorIr
    dtype: DType
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dtype: DTypeLike | None, new: NewHandle) -> Self:
        found = _dtype_like(cls, x, dtype)
        return cls(x, found, TensorIr(new(), x.shape, found))


class ZerosLikeOpIr(FilledLike):
    """Zeros with the shape of ``x``, and by default its dtype."""

    fill_value = Scalar(0)


class OnesLikeOpIr(FilledLike):
    """Ones with the shape of ``x``, and by default its dtype."""

    fill_value = Scalar(1)


def _dtype_like(op: check.Op, x: TensorIr, dtype: DTypeLike | None) -> DType:
    own = check.dtypes(op, check.ANY, x=x)
    return own if dtype is None else check.dtype(op, "dtype", dtype)
