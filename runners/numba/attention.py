"""Attention in tiles: a few vectors of queries meet a block of keys at a time, so no matrix of scores is ever whole.

Each lane is a query. So the softmax needs no sums across lanes, and keys and values are read where they lie.
"""

import math

import ir
from runners.numba.compiler.flow import span, unrolled
from runners.numba.compiler.maths import falling_exp, least, most, multiply_add, tanh
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Value, Variable, constant, where
from runners.numba.compiler.views import View
from runners.numba.loops import unit_stride
from runners.numba.product import tile_height, tile_sums, tile_width
from runners.numba.table import lowering
from runners.sums import LONG_SUM

_KEYS = 96  # In a block. Any tile's height divides it.
_MOST_FEATURES = 512  # The kernel keeps its queries and its results on the stack.


@lowering(ir.AttentionOpIr)
def attention(
    builder: Builder,
    op: ir.AttentionOpIr,
    query: View,
    key: View,
    value: View,
    mask: View | None,
    attn_bias: View | None,
) -> View:
    (batch, heads, queries, features), shared = query.shape, key.shape[1]
    if max(features, value.shape[3]) > _MOST_FEATURES or key.shape[2] > _KEYS * LONG_SUM:
        raise NotCompilableError
    # Memory in the order [batch, length, heads, dim], into which the heads are nearly always merged next.
    out = View.empty(op.out.shape, query.dtype, (0, 2, 1, 3))

    def across_lanes(view: View) -> View:
        """As ``[batch, key heads, heads that share one, keys or features, queries]``."""
        view = view.broadcast_to((batch, heads, queries, view.shape[-1])).split(1, shared)
        return view.transpose(0, 1, 3, 4, 2) if queries == 1 else view.transpose(0, 1, 2, 4, 3)

    def for_scores(view: View | None) -> View | None:
        if view is None:
            return None
        view = view[(None,) * (4 - view.ndim)]
        view = (
            unit_stride(builder, view, 2) if all(view.strides[2:]) and view.size < math.prod(op.scores_shape) else view
        )
        return across_lanes(view.broadcast_to(op.scores_shape))

    lanes = across_lanes(query)
    width = tile_width(lanes.shape[-1], query.dtype)
    builder.launch(
        _attend,
        (*lanes.shape[:3], -(-lanes.shape[-1] // width)),
        [lanes, key, value, across_lanes(out)],
        for_scores(mask),
        for_scores(attn_bias),
        float(op.scale),
        op.options.softcap,
        features=(features, value.shape[3]),
        width=width,
        causal=op.options.is_causal and queries > 1,
    )
    return out


def _attend(
    place: list[Value],
    arrays: list[MemRef],
    mask: MemRef | None,
    bias: MemRef | None,
    scale: Value,
    softcap: Value | None,
    *,
    features: tuple[int, int],
    width: int,
    causal: bool,
) -> None:
    query, key, value, out = (ref.part(*place[: len(ref.shape) - 2]) for ref in arrays)
    dtype, whole, keys, queries = query.dtype, Lanes(0, width), key.shape[0], query.shape[1]
    first = place[3] * width
    lanes = Lanes(first, width, least(queries - first, width))
    asked, sums, scores = (MemRef.local(dtype, rows, width) for rows in (*features, _KEYS))
    for feature in span(0, features[0]):
        asked[feature, whole] = query[feature, lanes] * scale.to(dtype)
    for feature in span(0, features[1]):
        sums[feature, whole] = 0
    peak, weight = (Variable(constant(start, dtype, width)) for start in (-math.inf, 0))
    seen = least(first + width + keys - queries, keys) if causal else keys

    for start in span(0, seen, _KEYS):
        count = least(seen - start, _KEYS)
        _score(key.shifted(start * key.strides[0]), count, asked, scores, features[0], width)
        before = Variable(peak)
        for index in span(0, count):
            score = scores[index, whole]
            if softcap is not None:
                score = tanh(score / softcap.to(dtype)) * softcap.to(dtype)
            if bias is not None:
                score += bias[*place[:3], start + index, lanes]
            if mask is not None:
                score = where(mask[*place[:3], start + index, lanes], -math.inf, score)
            if causal:
                blind = most(start + index - (first + keys - queries), 0)
                score = where(whole.numbers < least(blind, width).to(whole.numbers.dtype), -math.inf, score)
            scores[index, whole] = score
            peak.set(most(score, peak))
        level = where(peak.equals(-math.inf), 0, peak)
        fading, added = falling_exp(before - level), Variable(constant(0, dtype, width))
        for index in span(0, count):
            scores[index, whole] = found = falling_exp(scores[index, whole] - level)
            added += found
        weight.set(multiply_add(weight, fading, added))
        _blend(value.shifted(start * value.strides[0]), count, scores, sums, fading, features[1])

    for feature in span(0, features[1]):
        out[feature, lanes] = where(weight.equals(0), 0, sums[feature, whole] * (1 / weight))


def _score(key: MemRef, count: Value, asked: MemRef, scores: MemRef, features: int, width: int) -> None:
    height = tile_height(width, key.dtype)
    for top in span(0, count, height):
        lines = [key.part(least(top + row, count - 1)) for row in range(height)]
        found = tile_sums(lines, asked, unrolled(0, features, 2))
        for row, score in enumerate(found):
            scores[top + row, Lanes(0, width)] = score


def _blend(value: MemRef, count: Value, weights: MemRef, sums: MemRef, fading: Value, features: int) -> None:
    """Adds the weighted values to ``sums``, once those are multiplied by ``fading``."""
    whole, height = Lanes(0, fading.width), tile_height(fading.width, value.dtype)
    tiles = -(-features // height)
    height = -(-features // tiles)
    tall = (features - tiles * (height - 1)) * height
    for start, stop, rows in ((0, tall, height), (tall, features, height - 1)):
        for top in span(start, stop, rows) if start < stop else ():
            lines = [value.transposed().part(top + row) for row in range(rows)]
            for row, found in enumerate(tile_sums(lines, weights, unrolled(0, count, 2))):
                sums[top + row, whole] = multiply_add(sums[top + row, whole], fading, found)
