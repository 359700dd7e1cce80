"""Gradients of reductions."""

import math

import ir
from ir.op import variant_of
from ir.ops.reduction import Reduction
from router import ops
from router.gradients.table import gradient_rule
from router.gradients.variants import FIRST
from router.shorthands import reshape
from router.tensor import Tensor


def _keepdim(op: Reduction, reduced: Tensor) -> Tensor:
    """With the reduced axes in place, so that it broadcasts against the input."""
    return reshape(reduced, tuple([1 if axis in op.dim else size for axis, size in enumerate(op.x.shape)]))


@gradient_rule(ir.SumOpIr)
def reduce_sum(op: ir.SumOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.expand(_keepdim(op, grad), x.shape)


@gradient_rule(ir.MeanOpIr)
def mean(op: ir.MeanOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.expand(_keepdim(op, grad) / math.prod(x.shape[axis] for axis in op.dim), x.shape)


@gradient_rule(ir.MaxOpIr, ir.MinOpIr, widen=True)
def extremum(op: ir.MaxOpIr | ir.MinOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    """Elements that tie share the gradient equally, unless the variant gives it all to the first."""
    if variant_of(op) == FIRST:
        sizes = [size if axis in op.dim else 1 for axis, size in enumerate(x.shape)]
        first = (ops.argmax if isinstance(op, ir.MaxOpIr) else ops.argmin)(x, op.dim, keepdim=True)
        return ops.where(reshape(x.client.arange(math.prod(sizes)), sizes) == first, _keepdim(op, grad), 0)
    chosen = ops.cast(x == _keepdim(op, out), x.dtype)
    return chosen * (_keepdim(op, grad) / ops.sum(chosen, op.dim, keepdim=True))


@gradient_rule(ir.ProdOpIr, widen=True)
def prod(op: ir.ProdOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    """The product of the others, as that of those before times that of those after: a division would fail at a zero."""
    order = [axis for axis in range(x.ndim) if axis not in op.dim] + list(op.dim)
    moved = ops.permute(x, order)
    rows = ops.reshape(moved, (out.size, math.prod(x.shape[axis] for axis in op.dim)))
    others = _products_before(rows) * ops.flip(_products_before(ops.flip(rows, 1)), 1)
    return _keepdim(op, grad) * ops.permute(ops.reshape(others, moved.shape), list(map(order.index, range(x.ndim))))


def _products_before(rows: Tensor) -> Tensor:
    return ops.cumprod(ops.pad(rows, [(0, 0), (1, 0)], value=1), 1)[:, :-1]


@gradient_rule(ir.CumsumOpIr)
def cumsum(op: ir.CumsumOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.flip(ops.cumsum(ops.flip(grad, op.dim), op.dim), op.dim)
