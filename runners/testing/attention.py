"""The row for attention, whose reference is a loop over its definition."""

import itertools
import math
from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.reference import torch
from runners.testing.row import Arguments, Row, Samples, bad, zeros


def _samples(draw: Draw) -> Samples:
    def heads(count: int, shared: int, queries: int, keys: int, dim: int = 4, value_dim: int = 4) -> Arguments:
        return {
            "query": draw(draw.batch, count, queries, dim),
            "key": draw(draw.batch, shared, keys, dim),
            "value": draw(draw.batch, shared, keys, value_dim),
        }

    yield heads(4, 2, 3, 5) | {"mask": draw.mask(draw.batch, 1, 3, 5), "attn_bias": draw(4, 1, 5)}
    yield heads(2, 2, 6, 6)
    yield heads(2, 1, 3, 0)
    yield heads(2, 1, 0, 3) | {"is_causal": True}
    for queries, keys in ((5, 5), (2, 7), (7, 3)):
        yield heads(6, 2, queries, keys, 3, 5) | {"is_causal": True}
    yield heads(2, 2, 4, 6) | {"scale": 3.0, "softcap": 1.5, "attn_bias": draw(4, 6)}
    yield heads(1, 1, 4, 6) | {"scale": 40.0}
    yield heads(2, 1, 3, 4) | {"mask": np.array([[False], [True], [False]])}
    yield heads(2, 1, 2, 3) | {"attn_bias": draw.array([[0, -np.inf, 1], [-np.inf] * 3])}
    for added in (draw(2, 6), draw(2, 1)):  # A cache with empty slots.
        yield heads(4, 2, 2, 6) | {"mask": np.arange(6) > np.array([[2], [3]]), "attn_bias": added}
    for _ in range(3):
        shared, ratio, queries, keys = *draw.sizes(2, 1, 3), *draw.sizes(2, 1, 9)
        scores = (draw.batch, shared * ratio, queries, keys)
        mask, bias = ([draw.choice(size, 1) for size in scores[draw.size(0, 3) :]] for _ in range(2))
        yield heads(shared * ratio, shared, queries, keys, *draw.sizes(2, 1, 7)) | {
            "mask": draw.maybe(draw.mask(*mask)),
            "attn_bias": draw.maybe(draw(*bias)),
            "scale": draw.choice(None, 0.3, -0.7),
            "softcap": draw.maybe(2.0),
            "is_causal": draw.flag(),
        }


def _attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    attn_bias: Any = None,
    scale: float | None = None,
    softcap: float | None = None,
    is_causal: bool = False,
) -> Any:
    (batch, heads, queries, dim), keys = query.shape, key.shape[2]
    shape = (batch, heads, queries, keys)
    hidden = torch.zeros(shape, dtype=torch.bool) if mask is None else mask.expand(shape)
    if is_causal:
        hidden = hidden | (torch.arange(keys) > torch.arange(queries)[:, None] + keys - queries)
    out = query.new_zeros(batch, heads, queries, value.shape[3])
    for sample, head in itertools.product(range(batch), range(heads)):
        shared = head // (heads // key.shape[1])
        scores = query[sample, head] @ key[sample, shared].T * (1 / math.sqrt(dim) if scale is None else scale)
        if softcap is not None:
            scores = softcap * torch.tanh(scores / softcap)
        if attn_bias is not None:
            scores = scores + attn_bias.expand(shape)[sample, head]
        scores = scores.masked_fill(hidden[sample, head], -math.inf)
        seeing = (scores != -math.inf).any(1)
        out[sample, head, seeing] = scores[seeing].softmax(1) @ value[sample, shared]
    return out


_INVALID = [
    bad("rank 3", query=zeros(4, 3, 4)),
    bad("3 heads", key=zeros(2, 3, 5, 4), value=zeros(2, 3, 5, 4)),
    bad("key is f32[2,2,5,3]", key=zeros(2, 2, 5, 3)),
    bad("key is f32[1,2,5,4]", key=zeros(1, 2, 5, 4)),
    bad("value is f32[2,2,6,4]", value=zeros(2, 2, 6, 4)),
    bad("mask f32[3,5]", mask=zeros(3, 5)),
    bad("mask bool[5,3]", mask=zeros(5, 3, dtype="bool")),
    bad("attn_bias f32[2,3,5]", attn_bias=zeros(2, 3, 5)),
    bad("0.0", softcap=0.0),
    bad("nan", scale=math.nan),
]

ROWS = [Row("attention", _samples, _attention, invalid=_INVALID)]
