"""Matrix products and attention."""

from typing import Any

import numpy as np

from ir import DType
from router import ops
from router.importers.rules import Refusal
from router.importers.torch.table import Call, cast, constant, rule
from router.shorthands import expand, reshape, wide
from router.tensor import Tensor


@rule("linear")
def _linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    matrix = ops.transpose(weight, 0, 1) if weight.ndim == 2 else weight
    return _affine(*(cast(value, call.dtype) for value in (x, matrix, bias)))


def _affine(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    if x.dtype.is_float and matrix.ndim == 2 and (bias is None or bias.shape == matrix.shape[1:]):
        return ops.linear(x, matrix, bias)
    return ops.matmul(x, matrix) if bias is None else ops.matmul(wide(x), wide(matrix)) + cast(bias, x.dtype.compute)


@rule("mm bmm matmul")
def _matmul(call: Call, x: Tensor, y: Tensor, *_: Any) -> Tensor:
    return ops.matmul(cast(x, call.dtype), cast(y, call.dtype))


@rule("addmm")
def _addmm(call: Call, bias: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    dtype = call.dtype if alpha == 1 and beta in (0, 1) else call.dtype.compute
    bias, x, y, beta, alpha = (cast(value, dtype) for value in (bias, x, y, beta, alpha))
    scaled = None if beta == 0 else bias if beta == 1 else bias * beta
    return _affine(x if alpha == 1 else x * alpha, y, scaled)


@rule("bilinear")
def _bilinear(call: Call, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    x, y, weight, bias = map(wide, (x, y, weight, bias))
    outputs, left, right = weight.shape
    pairs = reshape(ops.unsqueeze(x, -1) * ops.unsqueeze(y, -2), (*x.shape[:-1], left * right))
    return _affine(pairs, ops.transpose(reshape(weight, (outputs, left * right)), 0, 1), bias)


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    grouped: bool,
) -> Tensor:
    if dropout:
        raise Refusal("it drops attention weights at random; call module.eval() first, and pass dropout_p=0 then")
    *batch, heads = call.shape[:-2] or (1,)

    def four_axes(x: Tensor, heads: int | None = None) -> Tensor:
        x = reshape(x, (1,) * (max(len(batch), 1) + 3 - x.ndim) + x.shape)
        if heads is None and len(batch) < 2:
            return x
        x = expand(x, (*(batch or [1]), heads or x.shape[-3], *x.shape[-2:]))
        return reshape(x, (int(np.prod(batch)), *x.shape[-3:]))

    key_heads = max((1, 1, *one.shape)[-3] for one in (key, value))
    query = four_axes(cast(query, call.dtype), heads)
    key, value = (four_axes(cast(one, call.dtype), key_heads) for one in (key, value))
    masked = bias = None
    if mask is not None and mask.dtype is DType.BOOL:
        masked = four_axes(ops.logical_not(mask))
    elif mask is not None:
        bias = four_axes(cast(mask, call.dtype))
    queries, keys = query.shape[2], key.shape[2]
    if is_causal and queries != keys:  # PyTorch aligns the first query with the first key, and we the last.
        later = constant(np.arange(keys) > np.arange(queries)[:, None])
        masked, is_causal = later if masked is None else masked | later, False
    return reshape(ops.attention(query, key, value, masked, bias, scale=scale, is_causal=is_causal), call.shape)
