"""Attention in tiles: a few vectors of queries against a block of keys at a time, with an online softmax.

The whole matrix of scores is never stored. Each lane is a query, so the softmax needs no sums across lanes, and keys
and values are read in place.
"""

import math

import ir
from runners.numba.compiler.flow import span, unrolled
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import exp_nonpositive, max_of, min_of, multiply_add, tanh
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Value, Variable, constant, where
from runners.numba.compiler.views import View, cdiv
from runners.numba.loops import unit_stride
from runners.numba.product import tile_height, tile_sums, tile_width
from runners.numba.table import lowering
from runners.sums import LONG_SUM

_KEYS = 96  # In a block. Any tile's height divides it.
_GATHERED = 8  # Queries at a time. A gather of a whole tile's takes long to compile.
_MAX_FEATURES = 512  # The kernel keeps its queries and its results on the stack.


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
    if max(features, value.shape[3]) > _MAX_FEATURES or key.shape[2] > _KEYS * LONG_SUM:
        raise NotCompilableError
    # Laid out as [batch, length, heads, dim], since the next op nearly always merges the heads.
    out = View.empty(op.out.shape, query.dtype, (0, 2, 1, 3))

    def across_lanes(view: View) -> View:
        """As ``[batch, key heads, heads that share one, keys or features, queries]``."""
        view = view.broadcast_to((batch, heads, queries, view.shape[-1])).split(1, shared)
        return view.transpose(0, 1, 3, 4, 2) if queries == 1 else view.transpose(0, 1, 2, 4, 3)

    def for_scores(view: View | None) -> View | None:
        if view is None:
            return None
        view = view.at_least(4)
        if all(view.strides[2:]) and view.size < math.prod(op.scores_shape):
            view = unit_stride(builder, view, 2)
        return across_lanes(view.broadcast_to(op.scores_shape))

    lanes = across_lanes(query)
    # Narrower tiles would gain little on short sequences, and each width is another compilation.
    width = max(tile_width(lanes.shape[-1], query.dtype), 2 * TARGET.lanes(query.dtype) * (queries > 1))
    grid, arrays = (*lanes.shape[:3], cdiv(lanes.shape[-1], width)), [lanes, key, value, across_lanes(out)]
    options = [for_scores(mask), for_scores(attn_bias), float(op.scale), op.options.softcap]
    causal = op.options.is_causal and queries > 1
    builder.launch(_attend, grid, arrays, *options, features=(features, value.shape[3]), width=width, causal=causal)
    return out


def _attend(
    task: list[Value],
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
    query, key, value, out = (ref.part(*task[: len(ref.shape) - 2]) for ref in arrays)
    dtype, whole, keys, queries = query.dtype, Lanes(0, width), key.shape[0], query.shape[1]
    first = task[3] * width
    lanes = Lanes(first, width, present := min_of(queries - first, width))
    q_tile, sums, scores = (MemRef.local(dtype, rows, width) for rows in (*features, _KEYS))
    for tile in (q_tile, sums):
        for feature in span(0, tile.shape[0]):
            tile[feature, whole] = 0
    piece = min(width, _GATHERED)
    for lane in span(0, present, piece):
        for feature in span(0, features[0]):
            gathered = query[feature, Lanes(first + lane, piece, present - lane)]
            q_tile[feature, Lanes(lane, piece)] = gathered * scale.to(dtype)
    peak, norm = (Variable(constant(start, dtype, width)) for start in (-math.inf, 0))
    visible = min_of(first + width + keys - queries, keys) if causal else keys

    for start in span(0, visible, _KEYS):
        count = min_of(visible - start, _KEYS)
        _score(key.shifted(start * key.strides[0]), count, q_tile, scores, features[0], width)
        before = Variable(peak)
        for index in span(0, count):
            score = scores[index, whole]
            if softcap is not None:
                score = tanh(score / softcap.to(dtype)) * softcap.to(dtype)
            if bias is not None:
                score += bias[*task[:3], start + index, lanes]
            if mask is not None:
                score = where(mask[*task[:3], start + index, lanes], -math.inf, score)
            if causal:
                masked = max_of(start + index - (first + keys - queries), 0)
                score = where(whole.numbers < min_of(masked, width).to(whole.numbers.dtype), -math.inf, score)
            scores[index, whole] = score
            peak.set(max_of(score, peak))
        shift = where(peak.equals(-math.inf), 0, peak)
        rescale, added = exp_nonpositive(before - shift), Variable(constant(0, dtype, width))
        for index in span(0, count):
            scores[index, whole] = found = exp_nonpositive(scores[index, whole] - shift)
            added += found
        norm.set(multiply_add(norm, rescale, added))
        _accumulate(value.shifted(start * value.strides[0]), count, scores, sums, rescale, features[1])

    for feature in span(0, features[1]):
        sums[feature, whole] = where(norm.equals(0), 0, sums[feature, whole] * (1 / norm))
    for lane in span(0, present):
        for feature in unrolled(0, features[1], 4):
            out[feature, first + lane] = sums[feature, lane]


def _score(key: MemRef, count: Value, q_tile: MemRef, scores: MemRef, features: int, width: int) -> None:
    height = tile_height(width, key.dtype)
    for top in span(0, count, height):
        lines = [key.part(min_of(top + row, count - 1)) for row in range(height)]
        found = tile_sums(lines, q_tile, unrolled(0, features, 2))
        for row, score in enumerate(found):
            scores[top + row, Lanes(0, width)] = score


def _accumulate(value: MemRef, count: Value, weights: MemRef, sums: MemRef, rescale: Value, features: int) -> None:
    """Adds the weighted values to ``sums``, once those are multiplied by ``rescale``."""
    whole, height = Lanes(0, rescale.width), tile_height(rescale.width, value.dtype)
    tiles = cdiv(features, height)
    height = cdiv(features, tiles)
    tall = (features - tiles * (height - 1)) * height
    for start, stop, rows in ((0, tall, height), (tall, features, height - 1)):
        for top in span(start, stop, rows) if start < stop else ():
            lines = [value.transposed().part(top + row) for row in range(rows)]
            for row, found in enumerate(tile_sums(lines, weights, unrolled(0, count, 2))):
                sums[top + row, whole] = multiply_add(sums[top + row, whole], rescale, found)
