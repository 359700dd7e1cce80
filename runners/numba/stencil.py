"""Combining some elements of each spatial axis, for many channels at once.

Pools, interpolations, depthwise convolutions and their gradients differ only in their taps: the elements that each
position of the result reads. Padding is simply left out of those.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ir.ops.resampling import Taps, window_taps
from ir.ops.window import Window
from ir.tensor import MAX_SIZE, Shape
from runners.numba.compiler.flow import span, vectors
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import least, multiply_add
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Type, Value, Variable, constant, where
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue
from runners.numba.loops import channels_last, copied
from runners.sums import LONG_SUM

_FEWEST_CHANNELS = 8
_MOST_TAPS = 1 << 18
_PIECE_BYTES = 1 << 20
_RUN = 64  # A task makes this many places of one line.


def sliding_taps(window: Window, sizes: Shape, positions: Shape) -> list[Taps]:
    tables = [count * taps for count, taps in zip(positions, window.kernel, strict=True)]
    reach = [count * step + span for count, step, span in zip(positions, window.stride, window.span, strict=True)]
    if max(tables) > _MOST_TAPS or max(reach) > MAX_SIZE:
        raise NotCompilableError
    return [window_taps(size, positions[axis], window, axis) for axis, size in enumerate(sizes)]


class Planes:
    """How the arrays of an op that treats all planes alike are laid out, so that planes lie side by side.

    If there are too few channels to fill a vector, those of the whole batch are put together.
    """

    def __init__(self, x: View) -> None:
        self._together = x.shape[1] < _FEWEST_CHANNELS

    def empty(self, shape: Sequence[int], dtype: Type) -> View:
        if self._together:
            return View.empty(shape, dtype, (*range(2, len(shape)), 0, 1))
        return channels_last(shape, dtype)

    def last(self, view: View) -> View:
        """Such an array as ``[batch, *spatial, channels]``."""
        return (view.flat(0, 2)[None] if self._together else view).moved(1, -1)

    def fit(self, builder: Builder, x: View) -> View:
        """``x``, or if need be a copy, for ``last`` to take."""
        return copied(builder, x, self.empty(x.shape, x.dtype)) if self._together else x


def _pieces(builder: Builder, x: View) -> Iterator[tuple[View, tuple[Any, ...]]]:
    """Parts of ``x``, ``[batch, *spatial, channels]``, with the channels side by side in memory, and each one's index.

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
    """``x``, ``[batch, channels, *spatial]``, weighed by the taps of each pass in turn, which ends in ``shape``."""
    planes = Planes(x)
    for done, taps in enumerate(passes, 1):
        out = planes.empty((*shape[: 2 + done], *x.shape[2 + done :]) if done < len(passes) else shape, x.dtype)
        weigh(builder, planes.last(planes.fit(builder, x)), taps, Epilogue.into(planes.last(out)))
        x = out
    return x


def weigh(builder: Builder, x: View, taps: Sequence[Taps], epilogue: Epilogue, factors: View | None = None) -> None:
    """Sums the elements of ``x``, ``[batch, *spatial, channels]``, weighted by the product of their taps' weights.

    With ``factors``, ``[*kernel, channels]``, a tap's weight is instead its place in those.
    """
    if math.prod(np.bincount(axis.targets).max(initial=0) for axis in taps) > LONG_SUM:
        raise NotCompilableError
    kind = np.int64 if factors else x.dtype
    tables = [_tables(axis, count, kind) for axis, count in zip(taps, epilogue.out.shape[1:-1], strict=True)]
    for piece, part in _pieces(builder, x):
        targets, width = [view[part] for view in epilogue.views], TARGET.width_for(piece.shape[-1], x.dtype, 8)
        own = factors and factors[..., part[-1]]
        builder.launch(_weigh, _grid(targets[0]), piece, tables, own, targets, width=width, steps=epilogue.steps)


def find_largest(builder: Builder, x: View, taps: Sequence[Taps], out: View, indices: View | None = None) -> None:
    """The largest of the elements and, if asked for, its flat position in its plane."""
    if math.prod(x.shape[1:-1]) >= 1 << 31:
        raise NotCompilableError
    tables = [_tables(axis, count, x.dtype) for axis, count in zip(taps, out.shape[1:-1], strict=True)]
    for piece, part in _pieces(builder, x):
        width = TARGET.width_for(piece.shape[-1], x.dtype, 2 if indices else 4)
        builder.launch(
            _find_largest, _grid(out[part]), piece, tables, out[part], indices and indices[part], width=width
        )


def _grid(out: View) -> tuple[int, ...]:
    return (*out.shape[:-2], -(-out.shape[-2] // _RUN))


def _tables(taps: Taps, count: int, kind: Type | type) -> list[View]:
    """Where each target's taps start, and their sources and weights."""
    starts = taps.targets.searchsorted(np.arange(count + 1))
    return [View.of(np.array(column, np.int64)) for column in (starts, taps.sources)] + [
        View.of(taps.weights.astype(kind))
    ]


def _places(place: list[Value], out: MemRef, width: int) -> Iterator[tuple[list[Value], Lanes]]:
    """Loops over a task's positions and channels."""
    *line, block = place[1:]
    for position in span(block * _RUN, least((block + 1) * _RUN, out.shape[-2])):
        for lanes in vectors(0, out.shape[-1], width):
            yield [*line, position], lanes


def _taps_at(tables: list[list[MemRef]], position: list[Value]) -> Iterator[list[tuple[Value, Value]]]:
    """Nested loops over a position's taps, which give an element and a weight for each axis."""
    if not tables:
        yield []
        return
    (starts, elements, weights), *others = tables
    for tap in span(starts[position[0]], starts[position[0] + 1]):
        found = elements[tap], weights[tap]
        yield from ([found, *rest] for rest in _taps_at(others, position[1:]))


def _weigh(
    place: list[Value],
    x: MemRef,
    tables: list[list[MemRef]],
    factors: MemRef | None,
    targets: list[MemRef],
    *,
    width: int,
    steps: Steps,
) -> None:
    for position, lanes in _places(place, targets[0], width):
        total = Variable(constant(0, x.dtype, width))
        for found in _taps_at(tables, position):
            element, weights = zip(*found, strict=True)
            factor = math.prod(weights[1:], start=weights[0]) if factors is None else factors[*weights, lanes]
            total.set(multiply_add(x[place[0], *element, lanes], factor, total))
        apply_epilogue(total, [target.part(place[0], *position) for target in targets], lanes, steps)


def _find_largest(
    place: list[Value], x: MemRef, tables: list[list[MemRef]], out: MemRef, indices: MemRef | None, *, width: int
) -> None:
    small = np.dtype(f"i{x.dtype.itemsize}")
    for position, lanes in _places(place, out, width):
        best, winner = Variable(constant(-math.inf, x.dtype, width)), Variable(constant(-1, small, width))
        for found in _taps_at(tables, position):
            element = [index for index, _ in found]
            value, flat = x[place[0], *element, lanes], element[0]
            for index, size in zip(element[1:], x.shape[2:], strict=False):
                flat = flat * size + index
            wins = ~(value <= best) & best.equals(best)  # The first NaN wins, and stays.
            winner.set(where(wins | (winner < 0), flat.to(small), winner))
            best.set(where(wins, value, best))
        out[place[0], *position, lanes] = best
        if indices is not None:
            indices[place[0], *position, lanes] = winner.to(indices.dtype)
