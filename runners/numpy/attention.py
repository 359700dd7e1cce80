"""Attention, a block of queries at a time, so that the scores of all queries never exist at once."""

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.blocks import blocks, scratch
from runners.numpy.piecewise import row_sums
from runners.numpy.sums import product
from runners.numpy.table import kernel

_BLOCK_BYTES = 1 << 20
_MIN_ROWS = 128  # Fewer would make the matrix products slow.


@kernel(ir.AttentionOpIr)
def attention(
    op: ir.AttentionOpIr, query: Array, key: Array, value: Array, mask: Array | None, attn_bias: Array | None
) -> Array:
    batch, heads, queries, keys = op.scores_shape
    # Memory in the order [batch, length, heads, dim], into which the heads are nearly always merged next.
    out = np.zeros((batch, queries, heads, value.shape[3]), query.dtype).swapaxes(1, 2)
    if not keys or not out.size:
        return out
    if mask is not None and mask.shape[-1:] == (keys,) and not op.options.is_causal:
        # A cache's empty slots come last.
        keys -= int(mask.reshape(-1, keys)[:, ::-1].all(0).argmin())
        key, value, mask = key[:, :, :keys], value[:, :, :keys], mask[..., :keys]
        attn_bias = attn_bias if attn_bias is None or not attn_bias.ndim else attn_bias[..., :keys]
    shape = (batch, heads, queries, keys)
    grid = (batch, key.shape[1], heads // key.shape[1], queries)  # Query heads that share a key head are adjacent.
    query, results = query.reshape(*grid, -1), out.reshape(*grid, -1)
    masks = None if mask is None or not mask.any() else np.broadcast_to(mask, shape).reshape(*grid, keys)
    biases = None if attn_bias is None else np.broadcast_to(attn_bias, shape).reshape(*grid, keys)

    for block in blocks(grid, max(_BLOCK_BYTES // (keys * out.itemsize), _MIN_ROWS)):
        last_visible = np.arange(queries)[block[3]] + keys - queries
        seen = slice(max(last_visible[-1] + 1, 1) if op.options.is_causal else keys)
        scaled, shared = query[block] * op.scale, (block[0], block[1], None, seen)
        scores = scratch((*scaled.shape[:4], seen.stop), out.dtype)
        product(scaled, key[shared].swapaxes(3, 4), scores)
        if op.options.softcap is not None:
            scores /= op.options.softcap
            np.tanh(scores, out=scores)
            scores *= op.options.softcap
        if biases is not None:
            scores += biases[*block, seen]
        if masks is not None:
            np.copyto(scores, -np.inf, where=masks[*block, seen])
        if op.options.is_causal:
            first = max(last_visible[0] + 1, 0)
            np.copyto(scores[..., first:], -np.inf, where=np.arange(first, seen.stop) > last_visible[:, None])
        _softmax_matmul(scores, value[shared], results[block])
    return out


def _softmax_matmul(scores: Array, value: Array, out: Array) -> None:
    """Writes ``softmax(scores) @ value``, and zeros for a query whose keys are all masked."""
    maxima = scores.max(-1, keepdims=True)
    scores -= maxima
    np.exp(scores, out=scores)
    np.multiply(product(scores, value), 1 / row_sums(scores), out=out)
    if (fully_masked := maxima == -np.inf).any():
        np.copyto(out, 0, where=fully_masked)
