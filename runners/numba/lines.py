"""Convolutions in which a result reads few channels: depthwise ones, those with small groups, and a first layer.

As matrix products they would do little arithmetic for each load. Here a run of results on one line shares each element
that is loaded, and the padding needs no copy.
"""

import math
from collections.abc import Iterable

import numpy as np

from ir.ops.window import Window
from runners.numba.compiler.flow import span, vectors
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import min_of, multiply_add
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import Value, Variable, constant
from runners.numba.compiler.views import View, cdiv
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue, lines_of
from runners.numba.loops import contiguous
from runners.numba.panels import tile_width
from runners.numba.stencil import pieces_of, sliding_taps, tables_of, taps_at, weighted_sum
from runners.sums import LONG_SUM

_RUN = 7  # So many results on a line are summed together, or twice as many in narrow vectors.
_MAX_TAPS = 32  # The code has a part for each tap on the last axis.
_FEW_CHANNELS, _SMALL_GROUP = 8, 32
_GROUPS = 8  # In a task.


def is_depthwise(weight: View, groups: int) -> bool:
    return weight.shape[:2] == (groups, 1) and groups >= _FEW_CHANNELS


def is_thin(weight: View, window: Window, groups: int) -> bool:
    """Whether ``correlate_thin`` beats a matrix product."""
    is_few = weight.shape[1] < _FEW_CHANNELS or (groups > 1 and weight.shape[1] <= _SMALL_GROUP)
    return is_few and window.kernel[-1] > window.stride[-1] and _fits(window, weight.shape[1])


def _fits(window: Window, channels: int) -> bool:
    return window.kernel[-1] <= _MAX_TAPS and math.prod(window.kernel) * channels <= LONG_SUM


def correlate_depthwise(builder: Builder, x: View, factors: View, window: Window, epilogue: Epilogue) -> None:
    """``x`` and ``epilogue`` are ``[batch, *spatial, channels]``, and ``factors`` is ``[*kernel, channels]``."""
    if not _fits(window, 1):
        weighted_sum(builder, x, sliding_taps(window, x.shape[1:-1], epilogue.out.shape[1:-1]), epilogue, factors)
        return
    for piece, part in pieces_of(builder, x):
        own = factors[None, ..., None, part[-1]]
        _launch(builder, piece, own, window, epilogue.viewed(View.__getitem__, part), depthwise=True)


def correlate_thin(builder: Builder, x: View, weight: View, window: Window, groups: int, epilogue: Epilogue) -> None:
    factors = builder.once(contiguous, weight.split(0, groups).moved(2, -1).moved(1, -1))
    _launch(builder, x if x.strides[-1] >= 0 else contiguous(builder, x), factors, window, epilogue, depthwise=False)


def _launch(builder: Builder, x: View, factors: View, window: Window, epilogue: Epilogue, *, depthwise: bool) -> None:
    """``factors`` is ``[groups, *kernel, channels of x, channels of the result]``."""
    (_, *positions, _), groups, lanes = epilogue.out.shape, factors.shape[0], TARGET.lanes(x.dtype)
    taps = sliding_taps(window, x.shape[1:-1], tuple(positions))
    tables = [tables_of(axis, count, np.int64) for axis, count in zip(taps[:-1], positions, strict=False)]
    most = 1 if TARGET.registers == 16 else 2
    width = min(tile_width(factors.shape[-1], x.dtype), most * lanes)
    run = 2 * _RUN if width < most * lanes and -positions[-1] % (2 * _RUN) < _RUN else _RUN
    zeros = View.of(np.zeros(x.shape[-1] * max(x.strides[-1], 1), x.dtype))
    targets = [view.split(-1, groups) for view in epilogue.views]
    builder.launch(
        _correlate,
        (x.shape[0], *positions[:-1], cdiv(positions[-1], run), cdiv(groups, _GROUPS)),
        *(x.split(-1, groups), zeros, tables, factors, targets, window.padding[-1][0]),
        line=(run, window.kernel[-1], window.stride[-1], window.dilation[-1]),
        width=width,
        depthwise=depthwise,
        steps=epilogue.steps,
        varies=(True, *[bool(view.strides[-3]) for view in targets[1:]]),
    )


def _correlate(
    task: list[Value],
    x: MemRef,
    zeros: MemRef,
    tables: list[list[MemRef]],
    factors: MemRef,
    targets: list[MemRef],
    padding: Value,
    *,
    line: tuple[int, int, int, int],
    width: int,
    depthwise: bool,
    steps: Steps,
    varies: tuple[bool, ...],
) -> None:
    (image, *outer, number, block), (run, taps, stride, gap) = task, line
    first, results = number * run, MemRef.local(x.dtype, run, width)
    uses: dict[int, list[tuple[int, int]]] = {}
    for position, tap in np.ndindex(run, taps):
        uses.setdefault(position * stride + tap * gap, []).append((position, tap))

    def add_row(sums: list[Variable], row: MemRef, weights: MemRef, group: Value, lanes: Lanes) -> None:
        columns = {offset: first * stride - padding + offset for offset in sorted(uses)}
        pixels = {at: row.part(c, group).unless((c < 0) | (c >= row.shape[0]), zeros) for at, c in columns.items()}
        channels: Iterable[Value | int] = [0] if depthwise else span(0, row.shape[-1])
        for channel in channels:
            for offset, pixel in pixels.items():
                element = pixel[lanes if depthwise else channel]
                for position, tap in uses[offset]:
                    sums[position].set(multiply_add(element, weights[tap, channel, lanes], sums[position]))

    def finish(group: Value, lanes: Lanes) -> None:
        def line_at(view: MemRef, position: Value | int) -> MemRef:
            return view.part(image, *outer, first + position, group)

        for at, lines in lines_of(targets, varies, line_at, min_of(targets[0].shape[-3] - first, run), lanes):
            apply_epilogue(results[at, results.whole], lines, lanes, steps)

    for group in span(block * _GROUPS, min_of((block + 1) * _GROUPS, factors.shape[0])):
        for lanes in vectors(0, factors.shape[-1], width):
            sums = [Variable(constant(0, x.dtype, width)) for _ in range(run)]
            for found in taps_at(tables, outer):
                row, weights = x.part(image, *[at for at, _ in found]), factors.part(group, *[tap for _, tap in found])
                add_row(sums, row, weights, group, lanes)
            for position, total in enumerate(sums):
                results[position, results.whole] = total
            finish(group, lanes)
