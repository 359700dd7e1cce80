"""Looking rows up in a table."""

from typing import Self

import attrs

from ir.op import OpIr
from ir.ops import check
from ir.ops.shape import Movement
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr


def _infer(op: check.Op, weight: TensorIr, indices: TensorIr) -> Shape:
    check.dtypes(op, check.FLOATS, weight=weight)
    check.dtypes(op, check.INTEGERS, indices=indices)
    check.rank(op, "weight", weight, 2, "[rows, features]")
    return check.shape(op, indices.shape + weight.shape[1:])


@attrs.frozen
class EmbeddingOpIr(Movement):
    """The row of ``weight`` for each of ``indices``."""

    weight: TensorIr
    indices: TensorIr
    out: Output

    @classmethod
    def create(cls, weight: TensorIr, indices: TensorIr, new: NewHandle) -> Self:
        shape = _infer(cls, weight, indices)
        return cls(weight, indices, TensorIr(new(), shape, weight.dtype))


@attrs.frozen
class EmbeddingBackwardOpIr(OpIr):
    """The gradient of ``embedding`` for ``weight``. Repeated indices add up."""

    weight: TensorIr
    output_grad: TensorIr
    indices: TensorIr
    out: Output

    @classmethod
    def create(cls, weight: TensorIr, output_grad: TensorIr, indices: TensorIr, new: NewHandle) -> Self:
        shape = _infer(cls, weight, indices)
        check.exactly(cls, "output_grad", output_grad, weight.dtype, shape)
        return cls(weight, output_grad, indices, check.like(weight, new))

    @property
    def flops(self) -> int:
        return self.output_grad.size
