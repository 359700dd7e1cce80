"""Gradients of ops that take their indices from a tensor."""

import math
from collections.abc import Sequence
from typing import Any

import ir
from ir.op import variant_of
from router import ops
from router.gradients.table import gradient_rule, pad_or_crop, zeros
from router.gradients.variants import EVERY_WRITE
from router.shorthands import reshape
from router.tensor import Tensor


def index_add(grad: Tensor, dim: int, index: Tensor, size: int) -> Tensor:
    """The adjoint of ``index_select`` from an axis of ``size`` elements."""
    moved = ops.transpose(grad, 0, dim) if dim else grad
    width = math.prod(moved.shape[1:])
    table = grad.client.zeros((size, width), grad.dtype)
    rows = ops.embedding_backward(table, reshape(moved, (index.size, width)), reshape(index, (index.size,)))
    rows = reshape(rows, (size, *moved.shape[1:]))
    return ops.transpose(rows, 0, dim) if dim else rows


@gradient_rule(ir.IndexSelectOpIr)
def index_select(op: ir.IndexSelectOpIr, grad: Tensor, out: Tensor, x: Tensor, index: Tensor) -> tuple[Tensor, None]:
    return index_add(grad, op.dim, index, x.shape[op.dim]), None


@gradient_rule(ir.GatherOpIr)
def gather(op: ir.GatherOpIr, grad: Tensor, out: Tensor, x: Tensor, index: Tensor) -> tuple[Tensor, None]:
    return ops.scatter_add(zeros(x), op.dim, index, grad), None


@gradient_rule(ir.ScatterAddOpIr)
def scatter_add(op: ir.ScatterAddOpIr, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, src: Any) -> list[Any]:
    return [grad, None, pad_or_crop(ops.gather(grad, op.dim, index), src.shape) if isinstance(src, Tensor) else None]


@gradient_rule(ir.ScatterOpIr)
def scatter(op: ir.ScatterOpIr, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, src: Any) -> list[Any]:
    """Of repeated indices only the last gets a gradient, since only it reaches the output."""
    by_x = ops.scatter(grad, op.dim, index, 0)
    if not isinstance(src, Tensor):
        return [by_x, None, None]
    if variant_of(op) == EVERY_WRITE:
        return [by_x, None, pad_or_crop(ops.gather(grad, op.dim, index), src.shape)]
    order = ops.reshape(x.client.arange(index.shape[op.dim]), (index.shape[op.dim],) + (1,) * (x.ndim - op.dim - 1))
    order = ops.expand(order, index.shape)
    last = ops.gather(ops.scatter(x.client.zeros(x.shape, order.dtype), op.dim, index, order), op.dim, index)
    return [by_x, None, pad_or_crop(ops.where(last == order, ops.gather(grad, op.dim, index), 0), src.shape)]


@gradient_rule(ir.ScatterReduceOpIr, widen=True)
def scatter_reduce(
    op: ir.ScatterReduceOpIr, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, src: Any
) -> list[Any]:
    given = pad_or_crop(src, index.shape) if isinstance(src, Tensor) else x.client.full(index.shape, src, x.dtype)
    by_x, by_src = (_of_product if op.reduce == "prod" else _of_extremum)(op.dim, grad, out, x, index, given)
    return [by_x, None, pad_or_crop(by_src, src.shape) if isinstance(src, Tensor) else None]


def _of_extremum(dim: int, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, src: Tensor) -> tuple[Tensor, Tensor]:
    """Elements that tie share the gradient equally."""
    own, given = ops.cast(x == out, x.dtype), ops.cast(src == ops.gather(out, dim, index), x.dtype)
    share = grad / ops.scatter_add(own, dim, index, given)
    return own * share, given * ops.gather(share, dim, index)


def _of_product(dim: int, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, src: Tensor) -> tuple[Tensor, Tensor]:
    """The product of the other factors. Their zeros are summed apart, since a division would fail at those."""

    def parts(factors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        is_zero = factors == 0
        return ops.where(is_zero, 1, factors), ops.where(is_zero, factors, 0), ops.cast(is_zero, ir.DType.I64)

    def others(totals: Sequence[Tensor], own: Sequence[Tensor]) -> Tensor:
        count = totals[2] - own[2]
        return totals[0] / own[0] * ops.where(count == 1, totals[1] - own[1], ops.cast(count == 0, x.dtype))

    of_x, of_src = parts(x), parts(src)
    totals = [grad * ops.scatter_reduce(of_x[0], dim, index, of_src[0], "prod")]
    totals += [ops.scatter_add(own, dim, index, given) for own, given in zip(of_x[1:], of_src[1:], strict=True)]
    return others(totals, of_x), others([ops.gather(total, dim, index) for total in totals], of_src)


@gradient_rule(ir.DynamicSliceOpIr)
def dynamic_slice(op: ir.DynamicSliceOpIr, grad: Tensor, out: Tensor, x: Tensor, start: Tensor) -> tuple[Tensor, None]:
    return ops.dynamic_update_slice(zeros(x), grad, op.dim, start), None


@gradient_rule(ir.DynamicUpdateSliceOpIr)
def dynamic_update_slice(
    op: ir.DynamicUpdateSliceOpIr, grad: Tensor, out: Tensor, x: Tensor, update: Tensor, start: Tensor
) -> tuple[Tensor, Tensor, None]:
    by_update = ops.dynamic_slice(grad, op.dim, start, update.shape[op.dim])
    return ops.dynamic_update_slice(grad, zeros(update), op.dim, start), by_update, None
