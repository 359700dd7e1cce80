"""Matrix products."""

from typing import Annotated, Self

import attrs

from ir.dim import differ, same, surely
from ir.op import OpIr
from ir.ops import check
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr


@attrs.frozen
class LinearOpIr(OpIr):
    """``x @ weight + bias``, with ``weight`` as ``[in, out]``."""

    has_small_scratch = True
    x: TensorIr
    weight: TensorIr
    bias: TensorIr | None
    out: Output

    @classmethod
    def create(cls, x: TensorIr, weight: TensorIr, bias: TensorIr | None, new: NewHandle) -> Self:
        if (
            type(x) is not TensorIr
            or type(weight) is not TensorIr
            or not (x.dtype is weight.dtype and x.dtype.is_float)
        ):
            check.dtypes(cls, check.FLOATS, x=x, weight=weight)
        if len(weight.shape) != 2 or not x.shape or differ(x.shape[-1], weight.shape[0]):
            check.rank(cls, "x", x, 1, "[..., in]", or_more=True)
            check.rank(cls, "weight", weight, 2, "[in, out]")
            hint = " (it is [in, out], the transpose of PyTorch's)" if same(x.shape[-1], weight.shape[1]) else ""
            raise cls.invalid(f"x {x} has {x.shape[-1]} features, but weight {weight} takes {weight.shape[0]}{hint}")
        features = weight.shape[1:]
        if bias is not None:
            check.exactly(cls, "bias", bias, x.dtype, features)
        return cls(x, weight, bias, TensorIr(new(), x.shape[:-1] + features, x.dtype))

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.weight.shape[0]


@attrs.frozen
class LinearXBackwardOpIr(OpIr):
    """The gradient of ``linear`` for ``x``."""

    weight: TensorIr
    output_grad: TensorIr
    out: Output

    @classmethod
    def create(cls, weight: TensorIr, output_grad: TensorIr, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, weight=weight, output_grad=output_grad)
        check.rank(cls, "weight", weight, 2, "[in, out]")
        check.exactly(cls, "output_grad", output_grad, dtype, output_grad.shape[:-1] + weight.shape[1:])
        return cls(weight, output_grad, TensorIr(new(), output_grad.shape[:-1] + weight.shape[:1], dtype))

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.weight.shape[1]


@attrs.frozen
class LinearWeightBackwardOpIr(OpIr):
    """The gradient of ``linear`` for ``weight``."""

    x: TensorIr
    output_grad: TensorIr
    out: Output

    @classmethod
    def create(cls, x: TensorIr, output_grad: TensorIr, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x, output_grad=output_grad)
        check.rank(cls, "x", x, 1, "[..., in]", or_more=True)
        check.rank(cls, "output_grad", output_grad, 1, "[..., out]", or_more=True)
        check.exactly(cls, "output_grad", output_grad, dtype, x.shape[:-1] + output_grad.shape[-1:])
        return cls(x, output_grad, TensorIr(new(), (x.shape[-1], output_grad.shape[-1]), dtype))

    @property
    def flops(self) -> int:
        return 2 * self.x.size * self.out.shape[1]


@attrs.frozen
class LinearBiasBackwardOpIr(OpIr):
    """The gradient of ``linear`` for ``bias``."""

    output_grad: TensorIr
    out: Output

    @classmethod
    def create(cls, output_grad: TensorIr, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, output_grad=output_grad)
        check.rank(cls, "output_grad", output_grad, 1, "[..., out]", or_more=True)
        return cls(output_grad, TensorIr(new(), output_grad.shape[-1:], dtype))


def product_shape(op: check.Op, lhs: TensorIr, rhs: TensorIr) -> Shape:
    check.rank(op, "lhs", lhs, 1, "[..., rows, inner]", or_more=True)
    check.rank(op, "rhs", rhs, 1, "[..., inner, columns]", or_more=True)
    inner, *columns = rhs.shape[-2:]
    if surely(lhs.shape[-1] != inner):
        raise op.invalid(f"lhs {lhs} has {lhs.shape[-1]} columns, but rhs {rhs} has {inner} rows")
    batch = check.broadcast(op, lhs=lhs.shape[:-2], rhs=rhs.shape[:-2])
    return (*batch, *lhs.shape[-2:-1], *columns)


@attrs.frozen
class MatmulOpIr(OpIr):
    """The matrix product over the last two axes, as in NumPy: other axes broadcast, and a vector is a row or column."""

    has_small_scratch = True
    lhs: TensorIr
    rhs: TensorIr
    out: Output

    @classmethod
    def create(cls, lhs: TensorIr, rhs: TensorIr, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.NUMBERS, lhs=lhs, rhs=rhs)
        return cls(lhs, rhs, TensorIr(new(), product_shape(cls, lhs, rhs), dtype))

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.lhs.shape[-1]


@attrs.frozen
class CrossOpIr(OpIr):
    """The cross product of the vectors of three elements along ``dim``. The other axes broadcast."""

    lhs: TensorIr
    rhs: TensorIr
    dim: Annotated[int, Default(-1)]
    out: Output

    @classmethod
    def create(cls, lhs: TensorIr, rhs: TensorIr, dim: int, new: NewHandle) -> Self:
        dtype, dim = check.dtypes(cls, check.NUMBERS, lhs=lhs, rhs=rhs), check.axis(cls, dim, lhs)
        check.rank(cls, "rhs", rhs, lhs.ndim, f"that of lhs {lhs}")
        if surely(lhs.shape[dim] != 3) or surely(rhs.shape[dim] != 3):
            raise cls.invalid(f"lhs {lhs} and rhs {rhs} must both have 3 elements along dim {dim}")
        shape = check.broadcast(cls, lhs=check.with_size(lhs, dim, 3), rhs=check.with_size(rhs, dim, 3))
        return cls(lhs, rhs, dim, TensorIr(new(), shape, dtype))

    @property
    def flops(self) -> int:
        return 3 * self.out.size
