"""Going through arrays of any strides element by element: the loop of all elementwise ops and copies."""

from collections.abc import Sequence

import numpy as np

from runners.numba.compiler.emitters import fall_back_if
from runners.numba.compiler.flow import span, vectors
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import least, total
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import Type, Value, shuffle
from runners.numba.compiler.views import View, coalesced
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue

_TASK_ELEMENTS = 8192
_CROSSED_COLUMNS = 32


def number(value: float, dtype: Type) -> View:
    return View.of(np.array(value, dtype))


def channels_last(shape: Sequence[int], dtype: Type) -> View:
    """A new array, ``[batch, channels, *spatial]``, with the channels innermost in memory."""
    return View.empty(shape, dtype, (0, *range(2, len(shape)), 1))


def unit_stride(builder: Builder, x: View, axis: int) -> View:
    """``x``, or a copy if need be, with neighbours along ``axis`` side by side in memory."""
    if x.shape[axis] == 1 or x.strides[axis] == 1:
        return x
    axis %= x.ndim
    return copied(
        builder, x, View.empty(x.shape, x.dtype, [*(other for other in range(x.ndim) if other != axis), axis])
    )


def copied(builder: Builder, source: View, out: View) -> View:
    """``out``, filled from ``source``."""
    fill(builder, source, Epilogue.into(out))
    return out


def fill(builder: Builder, source: View, epilogue: Epilogue) -> None:
    """Takes each element of ``source``, which broadcasts, through ``epilogue``."""
    if not epilogue.out.size:
        return
    views = coalesced(
        [view.transpose(*epilogue.out.order) for view in (*epilogue.views, source.broadcast_to(epilogue.out.shape))]
    )
    views = [view[(None,) * (2 - view.ndim)] for view in views]
    width = TARGET.vector_bytes // max(4, *(view.dtype.itemsize for view in views))
    shape = views[0].shape
    if 2 * shape[-1] < width and shape[-2] > shape[-1]:
        views = [view.moved(-2, -1) for view in views]
    # An array that lies the other way round in memory is read in narrow strips, which stay in the cache.
    crossed = [view.strides.index(1) for view in views if view.strides[-1] not in (0, 1) and 1 in view.strides]
    if crossed:
        views = [view.moved(crossed[0], -2) for view in views]
    *outer, rows, columns = views[0].shape
    across = min(columns, _CROSSED_COLUMNS if crossed and 2 * shape[-1] >= width else _TASK_ELEMENTS)
    down = max(1, _TASK_ELEMENTS // across // width * width or _TASK_ELEMENTS // across)
    grid = (*outer, -(-rows // down), -(-columns // across))
    if crossed and not epilogue.steps and views[0].strides[-1] == 1 and min(rows, columns) >= width:
        builder.launch(_transpose, grid, *views, down, across, width=width)
    else:
        builder.launch(_fill, grid, views, down, across, width=width, steps=epilogue.steps)


def require_finite(builder: Builder, x: View) -> View:
    """Makes the program give up unless every element of ``x`` is finite."""
    (merged,) = coalesced([x.transpose(*x.order)])
    merged = merged[(None,) * (not merged.ndim)]
    grid = (*merged.shape[:-1], -(-merged.shape[-1] // _TASK_ELEMENTS))
    builder.launch(_require_finite, grid, merged, width=4 * TARGET.lanes(x.dtype))
    return View.empty((), x.dtype)


def _require_finite(place: list[Value], x: MemRef, *, width: int) -> None:
    line, start = x.part(*place[:-1]), place[-1] * _TASK_ELEMENTS
    count = least(line.shape[0] - start, _TASK_ELEMENTS)
    fall_back_if(
        total(count, lambda lanes: line.shifted(start * line.strides[0])[lanes] * 0, x.dtype, width).differs(0)
    )


def _tile(place: list[Value], shape: Sequence[Value | int], down: Value, across: Value) -> list[Value]:
    """The first and the end of a task's rows, and of its columns."""
    top, left = place[-2] * down, place[-1] * across
    return [top, least(top + down, shape[-2]), left, least(left + across, shape[-1])]


def _fill(place: list[Value], views: list[MemRef], down: Value, across: Value, *, width: int, steps: Steps) -> None:
    top, bottom, left, right = _tile(place, views[0].shape, down, across)
    for row in span(top, bottom):
        *lines, source = (view.part(*place[:-2], row) for view in views)
        for lanes in vectors(left, right, width):
            apply_epilogue(source[lanes], lines, lanes, steps)


def _transpose(place: list[Value], out: MemRef, source: MemRef, down: Value, across: Value, *, width: int) -> None:
    """Copies squares, turning each in registers. One that would stick out is moved back to overlap its neighbour."""
    out, source = out.part(*place[:-2]), source.part(*place[:-2])
    top, bottom, left, right = _tile(place, out.shape, down, across)
    source = MemRef(source.address, source.dtype, source.shape[::-1], (source.strides[1], 1))
    for column_start in span(left, right, width):
        column = least(column_start, out.shape[1] - width)
        for row_start in span(top, bottom, width):
            row = least(row_start, out.shape[0] - width)
            square = transposed([source[column + index, Lanes(row, width)] for index in range(width)])
            for index, line in enumerate(square):
                out[row + index, Lanes(column, width)] = line


def transposed(square: list[Value]) -> list[Value]:
    """Swaps each bit of the vectors' numbers with that of the lanes' numbers."""
    width = bit = len(square)
    while bit := bit // 2:
        low = [lane + width - bit if lane & bit else lane for lane in range(width)]
        high = [pick + bit for pick in low]
        square = [shuffle(square[row & ~bit], square[row | bit], high if row & bit else low) for row in range(width)]
    return square
