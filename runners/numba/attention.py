"""Attention in tiles: a few vectors of queries against a block of keys at a time, with an online softmax.

The whole matrix of scores is never stored. Each lane is a query, so the softmax needs no sums across lanes, and keys
and values are read in place. A decoder's step has too few queries for that, so there each lane is a feature. Both
kernels skip the blocks that the mask hides, such as a cache's empty slots.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ir
from runners.numba.compiler.flow import span, vectors, when
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import exp_nonpositive, max_of, min_of, multiply_add, reduce_lanes, tanh
from runners.numba.compiler.memory import Index, Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import INDEX, Value, Variable, constant, typed, where
from runners.numba.compiler.views import View, cdiv
from runners.numba.loops import transposed, unit_stride, widened
from runners.numba.panels import tile_width
from runners.numba.product import tile_height, tile_sums
from runners.numba.table import lowering
from runners.sums import LONG_SUM

_KEYS = 96  # In a block. Any tile's height divides it.
_MIN_QUERIES, _MIN_HEADS = 4, 8  # For a tile: so many queries, or one for each of so many heads that share their keys.
_MAX_FEATURES = 512  # The kernel keeps its queries and its results on the stack.


@lowering(ir.AttentionOpIr, reads_half=True)
def attention(
    builder: Builder,
    op: ir.AttentionOpIr,
    query: View,
    key: View,
    value: View,
    mask: View | None,
    attn_bias: View | None,
) -> View:
    query = widened(builder, query)
    (batch, heads, queries, features), shared = query.shape, key.shape[1]
    if max(features, value.shape[3]) > _MAX_FEATURES or key.shape[2] > _KEYS * LONG_SUM:
        raise NotCompilableError
    # Laid out as [batch, length, heads, dim], since the next op nearly always merges the heads.
    out = View.empty(op.out.shape, query.dtype, (0, 2, 1, 3))
    if queries < _MIN_QUERIES and (queries > 1 or heads < _MIN_HEADS * shared):
        rows = [view and view.broadcast_to(op.scores_shape).split(1, shared) for view in (mask, attn_bias)]
        arrays = [query.split(1, shared), key, value, out.split(1, shared)]
        static = {"features": (features, value.shape[3]), "causal": op.options.is_causal and queries > 1}
        builder.launch(_attend_one, arrays[0].shape[:4], arrays, *rows, float(op.scale), op.options.softcap, **static)
        return out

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

    given, results = (across_lanes(view).moved(-1, -2) for view in (unit_stride(builder, query, -1), out))
    # Narrower tiles would gain little on short sequences, and each width is another compilation.
    width = max(tile_width(given.shape[-2], query.dtype), 2 * TARGET.lanes(query.dtype) * (queries > 1))
    grid, arrays = (*given.shape[:3], cdiv(given.shape[-2], width)), [given, key, value, results]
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
    dtype, whole, keys, queries = query.dtype, Lanes(0, width), key.shape[0], query.shape[0]
    first = task[3] * width
    lanes = Lanes(first, width, present := min_of(queries - first, width))
    side = min(width, TARGET.lanes(dtype))
    q_tile, sums, scores = (MemRef.local(dtype, cdiv(rows, side) * side, width) for rows in (*features, _KEYS))
    for tile in (q_tile, sums):
        for feature in span(0, tile.shape[0]):
            tile[feature, whole] = 0

    def squares(count: int) -> Iterator[tuple[list[Value], Lanes, Lanes]]:
        """Each square that is transposed in registers: its queries, their lanes, and some of ``count`` features."""
        for lane in span(0, present, side):
            rows = [min_of(first + lane + row, queries - 1) for row in range(side)]
            for feature in span(0, count, side):
                yield rows, Lanes(lane, side), Lanes(feature, side, count - feature if count % side else None)

    for rows, their_lanes, part in squares(features[0]):
        for step, line in enumerate(transposed([query[row, part].splat(side) for row in rows])):
            q_tile[part.start + step, their_lanes] = line * scale.to(dtype)
    peak, norm = (Variable(constant(start, dtype, width)) for start in (-math.inf, 0))
    visible = min_of(first + width + keys - queries, keys) if causal else keys

    def is_shown(start: Value, count: Value) -> Value:
        assert mask is not None
        return _any_false(((mask[*task[:3], start + index, lanes], lanes) for index in span(0, count)), width)

    for start, count in _blocks(visible, is_shown if mask else None):
        _score(key.shifted(start * key.strides[0]), count, q_tile, scores, features[0], width)
        before = Variable(peak)
        for index in span(0, count):
            score = _adjusted(scores[index, whole], (*task[:3], start + index, lanes), mask, bias, softcap)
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
    for rows, their_lanes, part in squares(features[1]):
        lines = transposed([sums[part.start + feature, their_lanes] for feature in range(side)])
        for row, line in reversed(list(zip(rows, lines, strict=True))):  # The last query's own line is written last.
            out[row, part] = line


def _attend_one(
    task: list[Value],
    arrays: list[MemRef],
    mask: MemRef | None,
    bias: MemRef | None,
    scale: Value,
    softcap: Value | None,
    *,
    features: tuple[int, int],
    causal: bool,
) -> None:
    """One query of one head."""
    query, key, value, out = (ref.part(*task[: 4 if len(ref.shape) == 5 else 2]) for ref in arrays)
    dtype, width, keys = query.dtype, TARGET.lanes(query.dtype), key.shape[0]
    reads, writes = (_pieces(count, width) for count in features)
    scaled = [lanes.masked((query[lanes] * scale.to(dtype)).splat(width), 0) for lanes in reads]
    scores, sums = MemRef.local(dtype, _KEYS), [Variable(constant(0, dtype, width)) for _ in writes]
    peak, norm = (Variable(constant(start, dtype)) for start in (-math.inf, 0))
    visible = task[3] + 1 + keys - arrays[0].shape[3] if causal else keys

    def is_shown(start: Value, count: Value) -> Value:
        assert mask is not None
        return _any_false(((mask[*task, lanes], lanes) for lanes in vectors(start, start + count, width)), width)

    for start, count in _blocks(visible, is_shown if mask else None):
        for index in span(0, count):
            terms = [
                part * lanes.masked(key[start + index, lanes], 0) for part, lanes in zip(scaled, reads, strict=True)
            ]
            scores[index] = reduce_lanes("fadd", sum(terms[1:], terms[0]))
        peaks = Variable(peak.splat(width))
        for lanes in vectors(0, count, width):
            place = *task, Lanes(start + lanes.start, width, lanes.count)
            scores[lanes] = score = _adjusted(scores[lanes], place, mask, bias, softcap)
            peaks.set(max_of(lanes.masked(score, -math.inf), peaks))
        top = reduce_lanes("fmax", peaks)
        shift, added = where(top.equals(-math.inf), 0, top), Variable(constant(0, dtype, width))
        for lanes in vectors(0, count, width):
            scores[lanes] = found = exp_nonpositive(scores[lanes] - shift)
            added += lanes.masked(found, 0)
        parts = [Variable(constant(0, dtype, width)) for _ in writes]
        for index in span(0, count):
            for running, lanes in zip(parts, writes, strict=True):
                running.set(multiply_add(scores[index], value[start + index, lanes], running))
        rescale = exp_nonpositive(peak - shift)
        for total, part in zip([norm, *sums], [reduce_lanes("fadd", added), *parts], strict=True):
            total.set(multiply_add(total, rescale, part))
        peak.set(top)

    for total, lanes in zip(sums, writes, strict=True):
        out[lanes] = where(norm.equals(0), 0, total * (1 / norm))


def _pieces(count: int, width: int) -> list[Lanes]:
    """The vectors that make up so many elements."""
    starts = range(0, count, width)
    return [Lanes(start, width, typed(count - start, INDEX) if start + width > count else None) for start in starts]


def _blocks(keys: Index, is_shown: Callable[[Value, Value], Value] | None) -> Iterator[tuple[Value, Value]]:
    """A loop over the blocks that show a key, with the start and the length of each."""
    for start in span(0, keys, _KEYS):
        count = min_of(keys - start, _KEYS)
        with when(is_shown(start, count)) if is_shown else contextlib.nullcontext():
            yield start, count


def _any_false(loop: Iterable[tuple[Value, Lanes]], width: int) -> Value:
    found = Variable(constant(0, ir.DType.F32.numpy, width))
    for flags, lanes in loop:
        found.set(where(lanes.masked(flags, True), found, 1))
    return reduce_lanes("fmax", found) > 0


def _adjusted(
    score: Value, place: tuple[Any, ...], mask: MemRef | None, bias: MemRef | None, softcap: Value | None
) -> Value:
    if softcap is not None:
        score = tanh(score / softcap.to(score.dtype)) * softcap.to(score.dtype)
    if bias is not None:
        score = score + bias[place]
    return score if mask is None else where(mask[place], -math.inf, score)


def _score(key: MemRef, count: Value, q_tile: MemRef, scores: MemRef, features: int, width: int) -> None:
    height = tile_height(width, key.dtype)
    for top in span(0, count, height):
        lines = [key.part(min_of(top + row, count - 1)) for row in range(height)]
        found = tile_sums(lines, q_tile, span(0, features))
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
            for row, found in enumerate(tile_sums(lines, weights, span(0, count))):
                sums[top + row, whole] = multiply_add(sums[top + row, whole], rescale, found)
