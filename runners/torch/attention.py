"""Attention. PyTorch's fused kernel propagates a NaN in a masked key, so it is used only when no key is masked."""

import math

import torch
from torch import Tensor
from torch.nn import functional

import ir
from runners.torch.activation import softmax
from runners.torch.sums import product
from runners.torch.table import kernel

_BLOCK_SCORES = 1 << 24
_MAX_FUSED_KEYS = 1 << 16  # The fused kernel adds the results of its blocks of keys in one running sum.


@kernel(ir.AttentionOpIr)
def attention(
    op: ir.AttentionOpIr, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    batch, heads, queries, keys = op.scores_shape
    if not (op.out.size and keys):
        return query.new_zeros(op.out.shape)
    if (ratio := heads // key.shape[1]) > 1:
        key, value = (x.unsqueeze(2).expand(-1, -1, ratio, -1, -1).flatten(1, 2) for x in (key, value))
    softcap, causal = op.options.softcap, op.options.is_causal and queries > 1
    if mask is None and bias is None and softcap is None and not causal and op.scale > 0 and keys <= _MAX_FUSED_KEYS:
        return functional.scaled_dot_product_attention(query, key, value, scale=op.scale)
    blocks, step = [], max(1, _BLOCK_SCORES // (batch * heads * keys))
    for start in range(0, queries, step):
        rows = slice(start, start + step)
        scores = product(query[:, :, rows], key.mT).mul_(op.scale)
        if softcap is not None:
            scores.div_(softcap).tanh_().mul_(softcap)
        if bias is not None:
            scores += bias.expand(op.scores_shape)[:, :, rows]
        if mask is not None:
            scores.masked_fill_(mask.expand(op.scores_shape)[:, :, rows], -math.inf)
        if causal:
            causal_mask = scores.new_ones(scores.shape[2:], dtype=torch.bool).triu(start + keys - queries + 1)
            scores.masked_fill_(causal_mask, -math.inf)
        fully_masked = scores.amax(-1, keepdim=True) == -math.inf
        blocks.append(product(softmax(scores, -1), value).masked_fill_(fully_masked, 0))
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 2)
