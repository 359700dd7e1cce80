"""Attention: PyTorch's fused kernel where it can be made to follow the definition, and else blocks of scores."""

import math

import torch
from torch import Tensor
from torch.nn import functional

import ir
from runners.sums import LONG_PRODUCT
from runners.torch.activation import softmax
from runners.torch.arrays import DTYPES
from runners.torch.faults import is_deferring
from runners.torch.sums import product
from runners.torch.table import kernel

_BLOCK_SCORES = 1 << 24
_MAX_FUSED_KEYS = 1 << 16  # The fused kernel adds the results of its blocks of keys in one running sum.
_FUSED_KEYS_ON_CPU = range(32, LONG_PRODUCT + 1)
"""With less than a vector of keys, a row of NaNs gives zeros. On some CPUs, all the keys go into one running sum."""

_HUGE = 1e30


def is_fusible(op: ir.AttentionOpIr) -> bool:
    return op.options.softcap is None and op.scale > 0 and op.key.shape[2] <= _MAX_FUSED_KEYS


@kernel(ir.AttentionOpIr)
def attention(
    op: ir.AttentionOpIr, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    heads, queries, keys = op.scores_shape[1:]
    if not (op.out.size and keys):
        return query.new_zeros(op.out.shape)
    is_plain = mask is None and bias is None
    if is_fusible(op) and is_plain and not _is_causal(op):
        return _fused(op, query, key, value, None)
    # Blocks need no guards, and suit the CPU. CUDA has no fused kernel for f64, and would hold all scores at once.
    if not is_fusible(op) or not is_deferring() or query.dtype is torch.float64:
        return _in_blocks(op, query, key, value, mask, bias)
    if is_plain and queries == keys:
        return _causal(op, query, key, value)
    return _masked(op, query, _repeated(key, heads), _repeated(value, heads), mask, bias)


def _is_causal(op: ir.AttentionOpIr) -> bool:
    return op.options.is_causal and op.query.shape[2] > 1


def _repeated(x: Tensor, heads: int) -> Tensor:
    """With a head for each query head."""
    ratio = heads // x.shape[1]
    return x if ratio == 1 else x.unsqueeze(2).expand(-1, -1, ratio, *x.shape[2:]).flatten(1, 2)


def _fused(op: ir.AttentionOpIr, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """A ``bias`` holds the causal mask too, if the op has one."""
    if query.is_cpu and key.shape[2] not in _FUSED_KEYS_ON_CPU:
        wide = DTYPES[op.out.dtype.compute]
        return _in_blocks(op, query.to(wide), key.to(wide), value.to(wide), None, bias).to(query.dtype)
    if query.element_size() > 2:  # CUDA's fused kernels share heads only in half precision.
        key, value = _repeated(key, query.shape[1]), _repeated(value, query.shape[1])
    causal, grouped = bias is None and _is_causal(op), key.shape[1] != query.shape[1]
    return functional.scaled_dot_product_attention(
        query, key, value, bias, is_causal=causal, scale=op.scale, enable_gqa=grouped
    )


def _bad_keys(key: Tensor) -> Tensor:
    """Those whose scores may not be finite. A fused kernel hides a key by adding -inf, which would then give NaN.

    So it gets zeros for these keys, and the queries that do see one are given NaN afterwards.
    """
    largest: Tensor = torch.linalg.vector_norm(key, math.inf, -1, keepdim=True)
    return ~(largest <= min(_HUGE, torch.finfo(key.dtype).max))


def _causal(op: ir.AttentionOpIr, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    bad = _bad_keys(key)
    positions = torch.arange(key.shape[2], dtype=torch.int32, device=key.device)[:, None]
    first_bad = torch.where(bad, positions, key.shape[2]).amin(2, keepdim=True)
    out = _fused(op, query, torch.where(bad, 0, key), value, None)
    return out.masked_fill_(positions >= _repeated(first_bad, query.shape[1]), math.nan)


def _masked(
    op: ir.AttentionOpIr, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    queries, keys = op.scores_shape[2:]
    mask = query.new_zeros((), dtype=torch.bool) if mask is None else mask
    if _is_causal(op):
        mask = mask | _later(query, queries, keys, keys - queries)
    mask = mask[(None,) * (4 - mask.ndim)].expand(-1, -1, -1, keys)
    if bias is None:
        bias = query.new_zeros(())
    elif bias.dtype is not torch.float16:  # Fused kernels scale the scores, which turns the lowest float into -inf.
        bias = torch.where(bias == -math.inf, bias, bias.clamp(min=-_HUGE))
    bias = torch.where(mask, -math.inf, bias).contiguous()

    bad = _bad_keys(key)
    out = _fused(op, query, torch.where(bad, 0, key), value, bias)
    sees_bad = torch.einsum("bhqk,bhkn->bhqn", (~mask).to(key.dtype), bad.to(key.dtype)) > 0
    sees_nothing = bias.amax(3, keepdim=True) == -math.inf
    return torch.where(sees_bad | sees_nothing, torch.where(sees_bad, math.nan, key.new_zeros(())), out, out=out)


def _later(like: Tensor, queries: int, keys: int, last_seen: int) -> Tensor:
    """The causal mask, given the last key that the first of these queries sees."""
    return like.new_ones((queries, keys), dtype=torch.bool).triu(last_seen + 1)


def _in_blocks(
    op: ir.AttentionOpIr, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    batch, heads, queries, keys = op.scores_shape
    key, value = _repeated(key, heads), _repeated(value, heads)
    blocks, step = [], max(1, _BLOCK_SCORES // (batch * heads * keys))
    for start in range(0, queries, step):
        rows = slice(start, start + step)
        scores = product(query[:, :, rows], key.mT).mul_(op.scale)
        if (softcap := op.options.softcap) is not None:
            scores.div_(softcap).tanh_().mul_(softcap)
        if bias is not None:
            scores += bias.expand(op.scores_shape)[:, :, rows]
        if mask is not None:
            scores.masked_fill_(mask.expand(op.scores_shape)[:, :, rows], -math.inf)
        if _is_causal(op):
            scores.masked_fill_(_later(scores, scores.shape[2], keys, start + keys - queries), -math.inf)
        fully_masked = scores.amax(-1, keepdim=True) == -math.inf
        blocks.append(product(softmax(scores, -1), value).masked_fill_(fully_masked, 0))
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 2)
