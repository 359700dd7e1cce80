"""Ops that make a tensor from numbers alone."""

import math
from typing import Self

import attrs

from ir.dtype import DType, DTypeLike
from ir.ops import check
from ir.ops.shape import Movement
from ir.options import Sizes
from ir.schema import Output
from ir.tensor import MAX_SIZE, NewHandle, Number, Scalar, Shape, TensorIr

__all__ = ["ArangeOpIr", "FullOpIr"]


@attrs.frozen
class FullOpIr(Movement):
    """A tensor with ``value`` in every cell."""

    shape: Shape
    value: Scalar
    dtype: DType
    out: Output

    @classmethod
    def create(cls, shape: Sizes, value: Scalar | Number, dtype: DTypeLike, new: NewHandle) -> Self:
        sizes, found = check.shape(cls, shape), check.dtype(cls, "dtype", dtype)
        return cls(sizes, check.scalar(cls, "value", value, found), found, TensorIr(new(), sizes, found))


@attrs.frozen
class ArangeOpIr(Movement):
    """``start + i * step``, up to but not including ``end``."""

    start: int | float
    end: int | float
    step: int | float
    dtype: DType
    out: Output

    @classmethod
    def create(cls, start: float, end: float, step: float, dtype: DTypeLike, new: NewHandle) -> Self:
        found = check.dtype(cls, "dtype", dtype, check.NUMBERS)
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
