"""Builds ops for passes and decompositions."""

import itertools
from typing import Any

from ir import ops
from ir.dim import maximum, same
from ir.dtype import DType
from ir.op import OpIr, stamp
from ir.ops.elementwise import OperandLike
from ir.origin import Origin
from ir.tensor import NewHandle, Shape, TensorIr

temporary_handle: NewHandle = itertools.count(-1, -1).__next__
"""Ids for the values that passes add. They are negative, so they never collide with a client's or a graph's."""


class Builder:
    """Collects new ops that share an origin. Its shorthands leave out an op that would change nothing."""

    def __init__(self, origin: Origin | None) -> None:
        self._origin = origin
        self.ops: list[OpIr] = []

    def many(self, op_class: type[OpIr], *arguments: Any) -> tuple[TensorIr, ...]:
        """Adds an op, given the arguments of its ``create``, and returns its outputs."""
        op: OpIr = op_class.create(*arguments, temporary_handle)
        stamp(op, self._origin)
        self.ops.append(op)
        return op.outputs

    def __call__(self, op_class: type[OpIr], *arguments: Any) -> TensorIr:
        """As ``many``, for an op with one output."""
        return self.many(op_class, *arguments)[0]

    def add(self, lhs: TensorIr, rhs: OperandLike | None) -> TensorIr:
        return lhs if rhs is None else self(ops.AddOpIr, lhs, rhs)

    def mul(self, lhs: TensorIr, rhs: OperandLike | None) -> TensorIr:
        return lhs if rhs is None else self(ops.MulOpIr, lhs, rhs)

    def reshape(self, x: TensorIr, shape: Shape) -> TensorIr:
        return x if same(x.shape, shape) else self(ops.ReshapeOpIr, x, shape)

    def transpose(self, x: TensorIr, dim0: int, dim1: int) -> TensorIr:
        return x if dim0 == dim1 else self(ops.TransposeOpIr, x, dim0, dim1)

    def cast(self, x: TensorIr, dtype: DType) -> TensorIr:
        return x if x.dtype is dtype else self(ops.CastOpIr, x, dtype)

    def sum(self, x: TensorIr, dims: Shape, keepdim: bool = False) -> TensorIr:
        return self(ops.SumOpIr, x, dims, keepdim) if dims else x

    def zeros(self, like: TensorIr) -> TensorIr:
        return self(ops.FullOpIr, like.shape, 0, like.dtype)

    def arange(self, count: int) -> TensorIr:
        return self(ops.ArangeOpIr, 0, count, 1, DType.I64)

    def number(self, value: float, like: TensorIr) -> TensorIr:
        """A number as a tensor, on which arithmetic is not limited to whole numbers, as it is on a named size."""
        return self(ops.FullOpIr, (), value, like.dtype)

    def lengthen(self, x: TensorIr, dim: int, value: float) -> TensorIr:
        """``x`` with one element of ``value`` along ``dim`` if it has none."""
        if same(extra := maximum(1 - x.shape[dim], 0), 0):
            return x
        return self(ops.PadOpIr, x, [(0, extra * (axis == dim)) for axis in range(x.ndim)], "constant", value)

    def crop(self, x: TensorIr, shape: Shape) -> TensorIr:
        """``x`` cropped to ``shape`` at the end of each axis."""
        for axis, size in enumerate(shape):
            if not same(x.shape[axis], size):
                x = self(ops.SliceOpIr, x, axis, 0, size, 1)
        return x
