"""Stencils: weighted sums and maxima over windows of the spatial axes, vectorised over channels.

Pools, interpolations, depthwise convolutions and their gradients differ only in their taps: the elements that each
position of the result reads. Padding is simply left out of those.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ir.dim import MAX_SIZE
from ir.ops.resampling import Taps, window_taps
from ir.ops.window import Window
from ir.tensor import Shape
from runners.numba.compiler.flow import span, vectors
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import min_of, multiply_add
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Type, Value, Variable, constant, where
from runners.numba.compiler.views import View, cdiv
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue
from runners.numba.loops import channels_last, copied
from runners.sums import LONG_SUM

_MIN_CHANNELS = 8
_MAX_TAPS = 1 << 18
_PIECE_BYTES = 1 << 20
_RUN = 64  # A task computes this many positions of one line.


def sliding_taps(window: Window, sizes: Shape, positions: Shape) -> list[Taps]:
    tables = [count * taps for count, taps in zip(positions, window.kernel, strict=True)]
    reach = [count * step + span for count, step, span in zip(positions, window.stride, window.span, strict=True)]
    if max(tables) > _MAX_TAPS or max(reach) > MAX_SIZE:
        raise NotCompilableError
    return [window_taps(size, positions[axis], window, axis) for axis, size in enumerate(sizes)]


class Planes:
    """The layout for an op that treats each channel's plane alike: the planes are innermost in memory.

    If there are too few channels to fill a vector, those of the whole batch are put together.
    """

    def __init__(self, x: View) -> None:
        self._together = x.shape[1] < _MIN_CHANNELS

    def empty(self, shape: Sequence[int], dtype: Type) -> View:
        if self._together:
            return View.empty(shape, dtype, (*range(2, len(shape)), 0, 1))
        return channels_last(shape, dtype)

    def last(self, view: View) -> View:
        """Such an array as ``[batch, *spatial, channels]``."""
        return (view.flat(0, 2)[None] if self._together else view).moved(1, -1)

    def source(self, builder: Builder, x: View) -> View:
        """``last`` of an input, which is first copied into this layout if necessary."""
        return self.last(copied(builder, x, self.empty(x.shape, x.dtype)) if self._together else x)


def pieces_of(builder: Builder, x: View) -> Iterator[tuple[View, tuple[Any, ...]]]:
    """Parts of ``x``, ``[batch, *spatial, channels]``, with the channels contiguous in memory, and each one's index.

    If that takes a copy, it is made a little at a time, to be read while it is still in the cache.
    """
    (batch, *sizes, channels), plane = x.shape, math.prod(x.shape[1:-1]) * x.dtype.itemsize
    if x.strides[-1] == 1:
        yield x, (..., slice(None))
        return
    across = min(channels, max(1, _PIECE_BYTES // plane // 64) * 64)
    images = min(batch, max(1, _PIECE_BYTES // (plane * across)))
    copy = View.empty((images, *sizes, across), x.dtype)
    for image, channel in itertools.product(range(0, batch, images), range(0, channels, across)):
        part = (slice(image, image + images), ..., slice(channel, channel + across))
        yield copied(builder, x[part], copy[: batch - image, ..., : channels - channel]), part


def resampled(builder: Builder, x: View, *passes: Sequence[Taps], shape: Sequence[int]) -> View:
    """``x``, ``[batch, channels, *spatial]``, resampled by the taps of each pass in turn, to a final ``shape``."""
    planes = Planes(x)
    for done, taps in enumerate(passes, 1):
        out = planes.empty((*shape[: 2 + done], *x.shape[2 + done :]) if done < len(passes) else shape, x.dtype)
        weighted_sum(builder, planes.source(builder, x), taps, Epilogue.into(planes.last(out)))
        x = out
    return x


def weighted_sum(
    builder: Builder, x: View, taps: Sequence[Taps], epilogue: Epilogue, factors: View | None = None
) -> None:
    """Sums the elements of ``x``, ``[batch, *spatial, channels]``, weighted by the product of their taps' weights.

    With ``factors``, ``[*kernel, channels]``, a tap's weight is instead its index in those.
    """
    if math.prod(np.bincount(axis.targets).max(initial=0) for axis in taps) > LONG_SUM:
        raise NotCompilableError
    kind = np.int64 if factors else x.dtype
    tables = [tables_of(axis, count, kind) for axis, count in zip(taps, epilogue.out.shape[1:-1], strict=True)]
    for piece, part in pieces_of(builder, x):
        targets, width = [view[part] for view in epilogue.views], TARGET.width_for(piece.shape[-1], x.dtype, 8)
        own = factors and factors[..., part[-1]]
        builder.launch(_weighted_sum, _grid(targets[0]), piece, tables, own, targets, width=width, steps=epilogue.steps)


def find_max(builder: Builder, x: View, taps: Sequence[Taps], out: View, indices: View | None = None) -> None:
    """The largest of the elements and, if asked for, its flat position in its plane."""
    if math.prod(x.shape[1:-1]) >= 1 << 31:
        raise NotCompilableError
    tables = [tables_of(axis, count, x.dtype) for axis, count in zip(taps, out.shape[1:-1], strict=True)]
    for piece, part in pieces_of(builder, x):
        width = TARGET.width_for(piece.shape[-1], x.dtype, 2 if indices else 4)
        builder.launch(_find_max, _grid(out[part]), piece, tables, out[part], indices and indices[part], width=width)


def _grid(out: View) -> tuple[int, ...]:
    return (*out.shape[:-2], cdiv(out.shape[-2], _RUN))


def tables_of(taps: Taps, count: int, kind: Type | type) -> list[View]:
    """Where each target's taps start, and their sources and weights."""
    starts = taps.targets.searchsorted(np.arange(count + 1))
    return list(map(View.of, [starts.astype(np.int64), taps.sources.astype(np.int64), taps.weights.astype(kind)]))


def _positions(task: list[Value], out: MemRef, width: int) -> Iterator[tuple[list[Value], Lanes]]:
    """Loops over a task's positions and channels."""
    *line, block = task[1:]
    for position in span(block * _RUN, min_of((block + 1) * _RUN, out.shape[-2])):
        for lanes in vectors(0, out.shape[-1], width):
            yield [*line, position], lanes


def taps_at(tables: list[list[MemRef]], position: list[Value]) -> Iterator[list[tuple[Value, Value]]]:
    """Nested loops over a position's taps, which give an element and a weight for each axis."""
    if not tables:
        yield []
        return
    (starts, elements, weights), *others = tables
    for tap in span(starts[position[0]], starts[position[0] + 1]):
        found = elements[tap], weights[tap]
        yield from ([found, *rest] for rest in taps_at(others, position[1:]))


def _weighted_sum(
    task: list[Value],
    x: MemRef,
    tables: list[list[MemRef]],
    factors: MemRef | None,
    targets: list[MemRef],
    *,
    width: int,
    steps: Steps,
) -> None:
    for position, lanes in _positions(task, targets[0], width):
        result = Variable(constant(0, x.dtype, width))
        for found in taps_at(tables, position):
            element, weights = zip(*found, strict=True)
            factor = math.prod(weights[1:], start=weights[0]) if factors is None else factors[*weights, lanes]
            result.set(multiply_add(x[task[0], *element, lanes], factor, result))
        apply_epilogue(result, [target.part(task[0], *position) for target in targets], lanes, steps)


def _find_max(
    task: list[Value], x: MemRef, tables: list[list[MemRef]], out: MemRef, indices: MemRef | None, *, width: int
) -> None:
    small = np.dtype(f"i{x.dtype.itemsize}")
    for position, lanes in _positions(task, out, width):
        best, winner = Variable(constant(-math.inf, x.dtype, width)), Variable(constant(-1, small, width))
        for found in taps_at(tables, position):
            element = [index for index, _ in found]
            value, flat = x[task[0], *element, lanes], element[0]
            for index, size in zip(element[1:], x.shape[2:], strict=False):
                flat = flat * size + index
            wins = ~(value <= best) & best.equals(best)  # The first NaN wins, and stays.
            winner.set(where(wins | (winner < 0), flat.to(small), winner))
            best.set(where(wins, value, best))
        out[task[0], *position, lanes] = best
        if indices is not None:
            indices[task[0], *position, lanes] = winner.to(indices.dtype)
