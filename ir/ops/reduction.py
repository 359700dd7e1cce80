"""Reductions over axes."""

from typing import Annotated, ClassVar, Self, TypeAlias

import attrs

from ir.dim import surely
from ir.dtype import DType
from ir.op import OpIr
from ir.ops import check
from ir.ops.shape import IndexBuilding
from ir.options import Sizes
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr

Dims: TypeAlias = Sizes | None


def reduced(op: check.Op, x: TensorIr, dim: Dims, keepdim: bool) -> tuple[Shape, Shape]:
    """The axes in order, and the output's shape."""
    axes = () if not x.shape and dim in (0, -1) else tuple(sorted(check.axes(op, dim, x)))
    if x.shape and not axes:  # NumPy would reduce nothing, and PyTorch everything.
        raise op.invalid("dim is empty; pass None to reduce over all axes")
    keepdim = check.flag(op, "keepdim", keepdim)
    return axes, tuple(
        [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]
    )


def total_dtype(dtype: DType) -> DType:
    """That of a sum or a product of many elements."""
    return dtype if dtype.is_float else DType.I64


@attrs.frozen
class Reduction(OpIr):
    accepts: ClassVar[frozenset[DType]] = check.ANY
    output_dtype: ClassVar[DType | None] = None
    x: TensorIr
    dim: Shape
    keepdim: Annotated[bool, Default(False)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: Dims, keepdim: bool, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, cls.accepts, x=x)
        axes, shape = reduced(cls, x, dim, keepdim)
        if not issubclass(cls, Extremum):
            dtype = total_dtype(dtype)
        elif any(surely(x.shape[axis] == 0) for axis in axes):
            raise cls.invalid(f"x {x} has no element to choose along dim {list(axes)}")
        return cls(x, axes, bool(keepdim), TensorIr(new(), shape, cls.output_dtype or dtype))


class Extremum(Reduction):
    """A reduction that selects an element, so its axes must not be empty."""


class ArgExtremum(Extremum):
    output_dtype = DType.I64


class LogicalReduction(Reduction):
    output_dtype = DType.BOOL


class SumOpIr(Reduction):
    """The sum; i64 for integers and bools."""


class ProdOpIr(Reduction):
    """The product; i64 for integers and bools."""


class MeanOpIr(Reduction):
    """The mean."""

    accepts = check.FLOATS


class MaxOpIr(Extremum):
    """The largest value; NaN propagates."""


class MinOpIr(Extremum):
    """The smallest value; NaN propagates."""


class ArgmaxOpIr(ArgExtremum):
    """The first position of the largest value or of a NaN, flat over the reduced axes."""


class ArgminOpIr(ArgExtremum):
    """The first position of the smallest value or of a NaN, flat over the reduced axes."""


class AnyOpIr(LogicalReduction):
    """Whether some element is nonzero."""


class AllOpIr(LogicalReduction):
    """Whether every element is nonzero."""


@attrs.frozen
class VarOpIr(OpIr):
    """The sum of squared distances from the mean, divided by the count minus ``correction``."""

    x: TensorIr
    dim: Shape
    keepdim: Annotated[bool, Default(False)]
    correction: Annotated[float, Default(0.0)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: Dims, keepdim: bool, correction: float, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        axes, shape = reduced(cls, x, dim, keepdim)
        return cls(x, axes, bool(keepdim), check.real(cls, "correction", correction), TensorIr(new(), shape, dtype))


@attrs.frozen
class CumsumOpIr(IndexBuilding):
    """The running sum along ``dim``; i64 for integers and bools."""

    x: TensorIr
    dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.ANY, x=x)
        return cls(x, check.axis(cls, dim, x), TensorIr(new(), x.shape, total_dtype(dtype)))


@attrs.frozen
class TopkOpIr(IndexBuilding):
    """The ``k`` largest or smallest values along ``dim``, sorted, and their indices. NaN is the largest of all."""

    x: TensorIr
    k: int
    dim: int
    largest: Annotated[bool, Default(True)]
    values: Output
    indices: Output

    @classmethod
    def create(cls, x: TensorIr, k: int, dim: int, largest: bool, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.NUMBERS, x=x)
        k, dim, largest = check.size(cls, "k", k, 0), check.axis(cls, dim, x), check.flag(cls, "largest", largest)
        if surely(k > x.shape[dim]):
            raise cls.invalid(f"k is {k}, but x {x} has {x.shape[dim]} elements along dim {dim}")
        shape = check.with_size(x, dim, k)
        return cls(x, k, dim, largest, TensorIr(new(), shape, dtype), TensorIr(new(), shape, DType.I64))
