"""3x3 convolutions by Winograd's method, which needs up to four times fewer multiplications.

The image is cut into squares. Each square and each filter is taken as a polynomial and evaluated at a few points; the
values are multiplied, in one matrix product for each point; and the results are interpolated. The error stays near 1e-6
of a square's largest result in f32. So a NaN, an infinity or an outlier would reach results whose windows do not hold
it, and the kernel falls back to NumPy if any pixel of a square is much smaller than another.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ir.dtype import Array
from ir.ops.window import Window
from runners.numba.compiler.emitters import fall_back_if
from runners.numba.compiler.flow import lanes_of, span, vectors
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import combination, max_of, min_of, reduce_lanes
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import Value, Variable, constant, intrinsic
from runners.numba.compiler.views import View, cdiv
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue
from runners.numba.formulas import maximum
from runners.numba.loops import unit_stride
from runners.numba.panels import empty_panels
from runners.numba.product import multiply_packed

_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""For each side of a square of results. These give a smaller error than whole numbers, and are as exact."""

# Costs, in multiply-adds.
_FETCH, _TRANSFORM, _PACK = 16, 24, 64
_SMALL_WEIGHT = 6 << 20  # A transformed weight of up to this many elements is always acceptable.
_BATCH_BYTES = 2 << 20
_CHANNELS = 128  # This many are interpolated at a time.
_MAX_RATIO = 32  # The most that one pixel of a square of results may be larger than another, over all channels.


class _Matrices(NamedTuple):
    image: Array
    kernel: Array
    result: Array


@functools.cache
def _matrices(side: int) -> _Matrices:
    """Toom and Cook's, with infinity as the last point."""
    points = np.array(_POINTS[side], np.float64)
    others = [np.delete(points, index) for index in range(len(points))]
    image = np.array([[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]])
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    kernel, result = (np.vstack([np.vander(points, size, True), np.eye(size)[-1]]) for size in (3, side))
    return _Matrices(image, kernel / np.array([*scales, 1])[:, None], result.T)


def best_side(weight: View, window: Window, out: View) -> int | None:
    """The side of the squares that should be fastest, if that beats the direct method. ``out`` has channels last."""
    if (window.kernel, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
        return None
    (batch, height, width, _), (outputs, inputs) = out.shape, weight.shape[:2]
    each_weight = _FETCH if weight.is_constant else _PACK
    costs: dict[int | None, float] = {None: 9 * (batch * height * width + each_weight)}
    for side in _POINTS:
        squares = batch * cdiv(height, side) * cdiv(width, side)
        if (side + 2) ** 2 * inputs * outputs > max(_SMALL_WEIGHT, 8 * out.size):
            break  # Its weights would be most of the memory.
        costs[side] = (side + 2) ** 2 * (squares * (1 + _TRANSFORM / inputs + _TRANSFORM / outputs) + each_weight)
    return min(costs, key=costs.__getitem__)


def correlate(builder: Builder, x: View, weight: View, window: Window, epilogue: Epilogue, side: int) -> None:
    """``x`` and ``epilogue`` have their channels last."""
    x, panels = unit_stride(builder, x, -1), builder.once(_packed_weight, weight, side)
    (batch, height, width, outputs), inputs, points = epilogue.out.shape, x.shape[-1], (side + 2) ** 2
    layout = [cdiv(height, side), cdiv(width, side)]
    squares, fitting = batch * math.prod(layout), _BATCH_BYTES // (points * (inputs + outputs) * x.dtype.itemsize)
    step = cdiv(squares, cdiv(squares, max(fitting, 96)))
    # A spare square keeps the points from being a power of two apart, which would cause cache conflicts.
    values, products = (View.empty((points, step + 1, channels), x.dtype) for channels in (inputs, outputs))
    zeros, starts = View.of(np.zeros(inputs, x.dtype)), [-begin for begin, _ in window.padding]
    # The rows and columns of results whose windows are not wholly in the padding.
    reached = [[-start - 2, size - start] for start, size in zip(starts, x.shape[1:3], strict=True)]
    targets, steps = epilogue.views, epilogue.steps
    static = {"side": side, "width": TARGET.lanes(x.dtype)}
    for first in range(0, squares, step):
        count = min(step, squares - first)
        builder.launch(_transform_input, (count,), x, zeros, values, first, layout, starts, **static)
        multiply_packed(builder, values[:, :count], panels, Epilogue.into(products[:, :count]), 1)
        builder.launch(_transform_output, (count,), products, targets, first, layout, reached, steps=steps, **static)


def _packed_weight(builder: Builder, weight: View, side: int) -> View:
    outputs, inputs = weight.shape[:2]
    panels = empty_panels((side + 2) ** 2, inputs, outputs, weight.dtype)
    builder.launch(_transform_weight, panels.shape[1:3], weight.moved(0, -1), panels, side=side, width=panels.shape[3])
    return panels


def _transformed(matrix: Array, square: Sequence[Sequence[Value]]) -> list[Value]:
    """``matrix @ square @ matrix.T``, row by row."""
    columns = list(zip(*[[combination(factors, row) for factors in matrix] for row in square], strict=True))
    return [combination(factors, column) for factors in matrix for column in columns]


def _corner(square: Value, layout: list[Value], side: int) -> tuple[Value, Value, Value]:
    """The image, row and column at which a square of results starts."""
    line = square // layout[1]
    return line // layout[0], line % layout[0] * side, square % layout[1] * side


def _transform_weight(task: list[Value], weight: MemRef, panels: MemRef, *, side: int, width: int) -> None:
    panel, channel = task
    taps, piece = MemRef.local(weight.dtype, 9, width), min(width, TARGET.lanes(weight.dtype))
    for lanes in lanes_of(panel, weight.shape[-1], width):
        for tap in span(0, 9):
            taps[tap, Lanes(0, width)] = weight[channel, tap // 3, tap % 3, lanes]
    for start in span(0, width, piece):
        lanes = Lanes(start, piece)
        square = [[taps[3 * row + column, lanes] for column in range(3)] for row in range(3)]
        for point, value in enumerate(_transformed(_matrices(side).kernel, square)):
            panels[point, panel, channel, lanes] = value


def _transform_input(
    task: list[Value],
    x: MemRef,
    zeros: MemRef,
    values: MemRef,
    first: Value,
    layout: list[Value],
    starts: list[Value],
    *,
    side: int,
    width: int,
) -> None:
    image, top, left = _corner(first + task[0], layout, side)
    rows, columns = (
        [at + start + step for step in range(side + 2)] for at, start in zip((top, left), starts, strict=True)
    )

    def line_at(row: Value, column: Value) -> MemRef:
        outside = (row < 0) | (row >= x.shape[1]) | (column < 0) | (column >= x.shape[2])
        return x.part(image, row, column).unless(outside, zeros)

    lines = [[line_at(row, column) for column in columns] for row in rows]
    for lanes in vectors(0, x.shape[3], width):
        square = [[line[lanes] for line in row] for row in lines]
        for point, value in enumerate(_transformed(_matrices(side).image, square)):
            values[point, task[0], lanes] = value


def _transform_output(
    task: list[Value],
    products: MemRef,
    targets: list[MemRef],
    first: Value,
    layout: list[Value],
    reached: list[list[Value]],
    *,
    side: int,
    width: int,
    steps: Steps,
) -> None:
    image, top, left = _corner(first + task[0], layout, side)
    _, height, breadth, channels = targets[0].shape
    rows, columns = min_of(side, height - top), min_of(side, breadth - left)
    results, sizes = (MemRef.local(products.dtype, side, side, count) for count in (_CHANNELS, width))
    for pixel in np.ndindex(side, side):
        sizes[*pixel, sizes.whole] = 0
    for start in span(0, channels, _CHANNELS):
        stop = min_of(start + _CHANNELS, channels)
        kept = results.shifted(-start)
        for lanes in vectors(start, stop, width):
            points = [products[point, task[0], lanes] for point in range((side + 2) ** 2)]
            square = [points[row:][: side + 2] for row in range(0, len(points), side + 2)]
            for pixel, value in zip(np.ndindex(side, side), _transformed(_matrices(side).result, square), strict=True):
                kept[*pixel, Lanes(lanes.start, width)] = value
                sizes[*pixel, sizes.whole] += intrinsic("fabs", value)
        for row in span(0, rows):
            for column in span(0, columns):
                lines = [target.part(image, top + row, left + column) for target in targets]
                for lanes in vectors(start, stop, width):
                    apply_epilogue(kept[row, column, Lanes(lanes.start, width)], lines, lanes, steps)
    axes = zip((top, left), (rows, columns), reached, strict=True)
    _fall_back_if_uneven(sizes, *[(max_of(begin - at, 0), min_of(end - at, count)) for at, count, (begin, end) in axes])


def _fall_back_if_uneven(sizes: MemRef, rows: tuple[Value, Value], columns: tuple[Value, Value]) -> None:
    """``sizes`` has a vector for each pixel, whose sum is that of the magnitudes of the pixel's results."""
    smallest, largest = (Variable(constant(start, sizes.dtype)) for start in (math.inf, 0))
    for row in span(*rows):
        for column in span(*columns):
            size = reduce_lanes("fadd", sizes[row, column, sizes.whole])
            smallest.set(min_of(size, smallest))
            largest.set(maximum(size, largest))
    fall_back_if(~((largest <= smallest * _MAX_RATIO) & (largest < math.inf)))
