"""Embeddings, and bags of them."""

import math
from typing import Any

from ir import DType
from router import ops
from router.importers import formulas
from router.importers.torch.reduction import norm
from router.importers.torch.table import Call, arange, cast, full, rule
from router.shorthands import expand, reshape, wide
from router.tensor import Tensor

_MEAN, _MAX = 1, 2


def _table(weight: Tensor, by_frequency: bool) -> Tensor:
    return formulas.custom_backward(weight, "an embedding with scale_grad_by_freq") if by_frequency else weight


@rule("embedding")
def _embedding(call: Call, weight: Tensor, indices: Tensor, padding: int, by_frequency: bool, *_: Any) -> Tensor:
    if call.node is None:  # An eager program's gradients come from its backward ops.
        return ops.embedding(weight, indices)
    rows = ops.embedding(_table(weight, by_frequency), indices)
    return rows if padding < 0 else ops.where(ops.equal(indices, padding)[..., None], ops.stop_gradient(rows), rows)


@rule("embedding_dense_backward")
def _embedding_backward(call: Call, grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool) -> Any:
    grad = grad if padding < 0 else ops.where(ops.equal(indices, padding)[..., None], 0, grad)
    total = ops.embedding_backward(full(call.shape, 0, grad.dtype), grad, indices)
    if not by_frequency:
        return total
    counts = ops.embedding_backward(full((rows, 1), 0, DType.F32), full((*indices.shape, 1), 1, DType.F32), indices)
    return wide(total) / cast(ops.maximum(counts, 1), total.dtype.compute)


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(call: Call, weight: Tensor, indices: Tensor, offsets: Tensor, *options: Any) -> tuple[Tensor]:
    by_frequency, mode, _, factors, _, padding = options
    shape = (call.shape[0] + 1, call.shape[1])  # A spare bag takes the padding, and what lies past a closing offset.
    starts = ops.scatter_add(full((indices.size + 1,), 0, DType.I64), 0, offsets, full(offsets.shape, 1, DType.I64))
    bags = ops.where(ops.equal(indices, padding), call.shape[0], ops.cumsum(starts[:-1], 0) - 1)[:, None]
    rows, factors = wide(ops.embedding(_table(weight, by_frequency), indices)), wide(factors)
    rows = rows if factors is None else rows * factors[:, None]
    index = expand(bags, rows.shape)
    if mode == _MAX:
        return (_bag_maxima(rows, index, shape)[:-1],)
    total = ops.scatter_add(full(shape, 0, rows.dtype), 0, index, rows)
    if mode == _MEAN:
        counts = ops.scatter_add(full((shape[0], 1), 0, rows.dtype), 0, bags, full(bags.shape, 1, rows.dtype))
        total = total / ops.maximum(counts, 1)
    return (total[:-1],)


def _bag_maxima(rows: Tensor, bags: Tensor, shape: tuple[int, int]) -> Tensor:
    """Each is read from the first row that has it, which gets the gradient. An empty bag reads a row of zeros."""
    count = rows.shape[0]
    largest = ops.scatter_reduce(full(shape, -math.inf, rows.dtype), 0, bags, rows, "max")
    candidates = ops.where((rows == ops.gather(largest, 0, bags)) | ops.isnan(rows), arange(count)[:, None], count)
    first = ops.scatter_reduce(full(shape, count, DType.I64), 0, bags, candidates, "min")
    return ops.gather(ops.pad(rows, [(0, 1), (0, 0)]), 0, first)


@rule("embedding_renorm")
def _renorm(call: Call, weight: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    """Shortens the rows that ``indices`` name."""
    is_used = ops.scatter(full(weight.shape[:1], False, DType.BOOL), 0, reshape(indices, (indices.size,)), True)
    lengths = norm(wide(weight), 1, order=order, keepdim=True)
    return ops.mul(wide(weight), ops.where(is_used[:, None] & (lengths > most), most / (lengths + 1e-7), 1))
