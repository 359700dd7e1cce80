"""The loop over arrays of any strides, which all elementwise ops and copies use."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ir.tensor import Shape
from runners.numba.compiler.emitters import fall_back_if
from runners.numba.compiler.flow import span, vectors
from runners.numba.compiler.half import F32, is_half
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import max_of, min_of, sum_of
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import Type, Value, shuffle, where
from runners.numba.compiler.views import View, cdiv, coalesced
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue

TASK_ELEMENTS = 8192
_STRIP_COLUMNS = 32


def number(value: float, dtype: Type) -> View:
    return View.of(np.array(value, dtype))


def channels_last(shape: Sequence[int], dtype: Type) -> View:
    """A new array, ``[batch, channels, *spatial]``, with the channels innermost in memory."""
    return View.empty(shape, dtype, (0, *range(2, len(shape)), 1))


def unit_stride(builder: Builder, x: View, axis: int) -> View:
    """``x``, or a copy if necessary, with a stride of 1 along ``axis``."""
    if x.shape[axis] == 1 or x.strides[axis] == 1:
        return x
    return contiguous(builder, x.moved(axis, -1)).moved(-1, axis)


def contiguous(builder: Builder, x: View) -> View:
    """A row-major copy."""
    return copied(builder, x, View.empty(x.shape, x.dtype))


def reshaped(builder: Builder, x: View, shape: Shape) -> View:
    """``x``, or a copy if necessary, in another shape."""
    return x.reshaped(shape) or reshaped(builder, contiguous(builder, x), shape)


def converted(builder: Builder, x: View, dtype: Type) -> View:
    """``x``, or a copy if necessary, with another dtype of floats."""
    return x if x.dtype == dtype else copied(builder, x, View.empty(x.shape, dtype, x.order))


def widened(builder: Builder, x: View) -> View:
    """``x``, or a copy in f32 if it is in half precision."""
    return builder.once(converted, x, F32) if is_half(x.dtype) else x


def copied(builder: Builder, source: View, out: View) -> View:
    """``out``, filled from ``source``."""
    fill(builder, source, Epilogue.into(out))
    return out


def bordered(builder: Builder, x: View, out: View, starts: Sequence[int], filler: View) -> View:
    """``out``, with ``x`` from ``starts`` on and the one element of ``filler`` around that."""
    order = out.order
    source, target, starts = x.transpose(*order), out.transpose(*order), [starts[axis] for axis in order]
    if not (x.size and x.ndim):
        return copied(builder, x if x.size else filler, out)
    if source.shape[-1] > 1 and source.strides[-1] != 1:  # ``fill`` knows how to transpose.
        source = contiguous(builder, source)
    while source.ndim > 1 and source.shape[-1] == target.shape[-1]:
        if not (merged := source.reshaped((*source.shape[:-2], math.prod(source.shape[-2:])))):
            break
        starts[-2:] = [starts[-2] * source.shape[-1]]
        source, target = merged, target.flat(target.ndim - 2, target.ndim)
    grid = (*target.shape[:-1], cdiv(target.shape[-1], TASK_ELEMENTS))
    builder.launch(_border, grid, source, target, starts, filler.at_least(1), width=copy_width(x))
    return out


def _border(task: list[Value], x: MemRef, out: MemRef, starts: list[Value], filler: MemRef, *, width: int) -> None:
    (*line, piece), (*before, start) = task, starts
    inner, left = [at - begin for at, begin in zip(line, before, strict=True)], piece * TASK_ELEMENTS
    right, count = min_of(left + TASK_ELEMENTS, out.shape[-1]), x.shape[-1]
    for at, size in zip(inner, x.shape, strict=False):
        count = where((at >= 0) & (at < size), count, 0)
    begin, end = (min_of(max_of(at, left), right) for at in (start, start + count))
    for lanes in itertools.chain(vectors(left, begin, width), vectors(end, right, width)):
        out[*line, lanes] = filler[0]
    for lanes in vectors(begin, end, width):
        out[*line, lanes] = x.part(*inner).shifted(-start * x.strides[-1])[lanes]


def copy_width(*views: View) -> int:
    """The lanes of a loop over some arrays."""
    return TARGET.vector_bytes // max(4, *(view.dtype.itemsize for view in views))


def fill(builder: Builder, source: View, epilogue: Epilogue) -> None:
    """Applies ``epilogue`` to each element of ``source``, which broadcasts."""
    if not epilogue.out.size:
        return
    views = [view.transpose(*epilogue.out.order) for view in (*epilogue.views, source.broadcast_to(epilogue.out.shape))]
    views = [view.at_least(3) for view in coalesced(views)]  # So that a batch of one needs no code of its own.
    width = copy_width(*views)
    shape = views[0].shape
    if 2 * shape[-1] < width and shape[-2] > shape[-1]:
        views = [view.moved(-2, -1) for view in views]
    # An array that is transposed in memory is read in narrow strips, which stay in the cache.
    crossed = [view.strides.index(1) for view in views if view.strides[-1] not in (0, 1) and 1 in view.strides]
    if crossed:
        views = [view.moved(crossed[0], -2) for view in views]
    *outer, rows, columns = views[0].shape
    across = min(columns, _STRIP_COLUMNS if crossed and 2 * shape[-1] >= width else TASK_ELEMENTS)
    down = max(1, TASK_ELEMENTS // across // width * width or TASK_ELEMENTS // across)
    grid = (*outer, cdiv(rows, down), cdiv(columns, across))
    if crossed and not epilogue.steps and views[0].strides[-1] == 1 and min(rows, columns) >= width:
        builder.launch(_transpose, grid, *views, down, across, width=width)
    else:
        builder.launch(_fill, grid, views, down, across, width=width, steps=epilogue.steps)


def require_finite(builder: Builder, x: View) -> View:
    """Makes the program fall back unless every element of ``x`` is finite."""
    merged = coalesced([x.transpose(*x.order)])[0].at_least(1)
    grid = (*merged.shape[:-1], cdiv(merged.shape[-1], TASK_ELEMENTS))
    builder.launch(_require_finite, grid, merged, width=4 * TARGET.lanes(x.dtype))
    return View.empty((), x.dtype)


def _require_finite(task: list[Value], x: MemRef, *, width: int) -> None:
    line, start = x.part(*task[:-1]), task[-1] * TASK_ELEMENTS
    count = min_of(line.shape[0] - start, TASK_ELEMENTS)
    run = line.shifted(start * line.strides[0])
    fall_back_if(sum_of(count, lambda lanes: run[lanes] * 0, x.dtype, width).differs(0))


def _bounds(task: list[Value], shape: Sequence[Value | int], down: Value, across: Value) -> list[Value]:
    """The first and the end of a task's rows, and of its columns."""
    top, left = task[-2] * down, task[-1] * across
    return [top, min_of(top + down, shape[-2]), left, min_of(left + across, shape[-1])]


def _fill(task: list[Value], views: list[MemRef], down: Value, across: Value, *, width: int, steps: Steps) -> None:
    top, bottom, left, right = _bounds(task, views[0].shape, down, across)
    for row in span(top, bottom):
        *lines, source = (view.part(*task[:-2], row) for view in views)
        for lanes in vectors(left, right, width):
            apply_epilogue(source[lanes], lines, lanes, steps)


def _transpose(task: list[Value], out: MemRef, source: MemRef, down: Value, across: Value, *, width: int) -> None:
    """Copies squares, transposing each in registers. One that would cross the edge overlaps its neighbour instead."""
    out, source = out.part(*task[:-2]), source.part(*task[:-2])
    top, bottom, left, right = _bounds(task, out.shape, down, across)
    source = MemRef(source.address, source.dtype, source.shape[::-1], (source.strides[1], 1))
    for column_start in span(left, right, width):
        column = min_of(column_start, out.shape[1] - width)
        for row_start in span(top, bottom, width):
            row = min_of(row_start, out.shape[0] - width)
            square = transposed([source[column + index, Lanes(row, width)] for index in range(width)])
            for index, line in enumerate(square):
                out[row + index, Lanes(column, width)] = line


def transposed(square: list[Value]) -> list[Value]:
    """Transposes a square of vectors, by swapping each bit of the row's index with that of the lane's."""
    width = bit = len(square)
    while bit := bit // 2:
        low = [lane + width - bit if lane & bit else lane for lane in range(width)]
        high = [pick + bit for pick in low]
        square = [shuffle(square[row & ~bit], square[row | bit], high if row & bit else low) for row in range(width)]
    return square
