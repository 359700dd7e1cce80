"""The bases of ops that work on each element alone, with NumPy's broadcasting."""

from typing import ClassVar, Self, TypeAlias

import attrs

from ir.dim import same
from ir.dtype import DType
from ir.op import OpIr
from ir.ops import check
from ir.schema import Output
from ir.tensor import NewHandle, Number, Scalar, Shape, TensorIr

Operand: TypeAlias = TensorIr | Scalar
OperandLike: TypeAlias = TensorIr | Scalar | Number


def operands(op: check.Op, accepts: frozenset[DType], /, **given: OperandLike) -> tuple[list[Operand], Shape, DType]:
    """An op's tensor and number operands, the shape that they broadcast to, and their common dtype."""
    tensors = {name: value for name, value in given.items() if type(value) is TensorIr}
    if not tensors:
        raise op.invalid(f"one of {' and '.join(given)} must be a tensor")
    dtype = check.dtypes(op, accepts, **tensors)
    found = [tensors.get(name) or check.scalar(op, name, value, dtype) for name, value in given.items()]
    return found, check.broadcast(op, **{name: tensor.shape for name, tensor in tensors.items()}), dtype


class Elementwise(OpIr):
    """An op whose every output element depends only on the inputs' elements at the same position."""

    accepts: ClassVar[frozenset[DType]] = check.FLOATS
    output_dtype: ClassVar[DType | None] = None
    has_small_scratch = True


@attrs.frozen
class Unary(Elementwise):
    x: TensorIr
    out: Output

    @classmethod
    def create(cls, x: TensorIr, new: NewHandle) -> Self:
        if type(x) is not TensorIr or x.dtype not in cls.accepts:
            check.dtypes(cls, cls.accepts, x=x)
        return cls(x, TensorIr(new(), x.shape, cls.output_dtype or x.dtype))


class NumericUnary(Unary):
    accepts = check.NUMBERS


@attrs.frozen
class Binary(Elementwise):
    """Either side may be a number, which is kept at full precision and applied in the compute type."""

    lhs: Operand
    rhs: Operand
    out: Output

    @classmethod
    def create(cls, lhs: OperandLike, rhs: OperandLike, new: NewHandle) -> Self:
        if type(lhs) is TensorIr and lhs.dtype in cls.accepts:  # The usual cases first, for speed.
            if type(rhs) is not TensorIr:
                scalar = check.scalar(cls, "rhs", rhs, lhs.dtype)
                return cls(lhs, scalar, TensorIr(new(), lhs.shape, cls.output_dtype or lhs.dtype))
            if lhs.dtype is rhs.dtype and same(lhs.shape[len(lhs.shape) - len(rhs.shape) :], rhs.shape):
                return cls(lhs, rhs, TensorIr(new(), lhs.shape, cls.output_dtype or lhs.dtype))
        (left, right), shape, dtype = operands(cls, cls.accepts, lhs=lhs, rhs=rhs)
        return cls(left, right, TensorIr(new(), shape, cls.output_dtype or dtype))
