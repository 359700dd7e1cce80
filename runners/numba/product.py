"""The matrix product behind linear layers and convolutions.

The left factor is read in place, through a table of offsets for its rows and one for its depth: a view of windows
over an image is such a matrix, so no patches are copied. The right factor is packed into panels, a few vectors wide.
A tile of the result, a few rows of one panel, is summed in registers.

A product of few rows takes as long as reading its panels. So a weight that loses nothing as bf16 is packed as that.
"""

import math
from collections.abc import Iterable

import numpy as np

from ir.dtype import Array
from runners.numba.compiler.flow import either, lanes_of, span, unrolled, when
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import max_of, min_of, multiply_add
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Type, Value, Variable, constant
from runners.numba.compiler.views import View, Weight, cdiv
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue
from runners.sums import LONG_SUM

_DEPTH = 256  # Of a panel, this many rows at a time stay in L1 during the loop over tiles.
_BLOCK_BYTES = 192 << 10  # Of the left factor, this much stays in L2 during the loop over panels.
_MIN_TILES, _MAX_TILES = 12, 32
_TASKS_PER_THREAD = 8
_LINE_BYTES = 64
_MAX_PADDING = 3 / 2  # The most rows that are computed for each one that is needed.
_MIN_BF16 = 1 << 16  # A weight with fewer elements stays in the cache.
_F32, _BITS, _BF16 = map(np.dtype, (np.float32, np.uint32, np.uint16))


def fits_bf16(weight: Array) -> bool:
    """Whether it is large, and the low half of each f32 is zero. Most weights show otherwise in their first row."""
    if weight.dtype != _F32 or weight.size < _MIN_BF16 or weight.ndim != 2:
        return False
    return not any(np.bitwise_or.reduce(part.view(_BITS), None) & 0xFFFF for part in (weight[0], weight))


def _computed(dtype: Type) -> Type:
    """The dtype of the numbers in a panel."""
    return _F32 if dtype == _BF16 else dtype


def _widened(line: Value) -> Value:
    return (line.to(_BITS) << 16).bits_as(_F32) if line.dtype == _BF16 else line


def tile_width(columns: int, dtype: Type) -> int:
    """The width that wastes the least. A tile of few vectors has to load more for each multiplication."""
    lanes = TARGET.lanes(dtype)
    if 2 * columns <= lanes:
        return max(2, 1 << (columns - 1).bit_length())
    costs = {2: 1.0, 1: 1.3} if TARGET.registers == 16 else {4: 1.0, 2: 1.1, 1: 1.6}
    return lanes * min(costs, key=lambda count: cdiv(columns, lanes * count) * count * costs[count])


def tile_height(width: int, dtype: Type) -> int:
    """As many rows as there are registers for, beside a row of the panel and an element of the left factor."""
    vectors = cdiv(width, TARGET.lanes(dtype))
    return min((TARGET.registers - vectors - 1) // vectors, 8)


def _row_tiles(rows: int, height: int) -> tuple[int, int]:
    """How many tiles cover ``rows``, and their height: each has that many rows or one fewer.

    The height is fixed in the code. So that one compilation serves all batch sizes, it is lowered only for so few rows
    that full tiles would waste much of their work.
    """
    tiles = cdiv(rows, height)
    return tiles, height if tiles * (height - 1) <= rows * _MAX_PADDING else cdiv(rows, tiles)


def tile_sums(rows: list[MemRef], panel: MemRef, loop: Iterable[Value], table: MemRef | None = None) -> list[Variable]:
    """Emits, for each of ``rows``, the sum of ``row[k] * panel[k]`` over the ``k`` of ``loop``.

    With a ``table`` of offsets, a row's element is at ``table[k]`` instead.
    """
    sums = [Variable(constant(0, _computed(panel.dtype), panel.whole.width)) for _ in rows]
    for k in loop:
        line, offset = _widened(panel[k, panel.whole]), None if table is None else table[k]
        for row, accumulator in zip(rows, sums, strict=True):
            accumulator.set(multiply_add(row[k] if offset is None else row.shifted(offset)[0], line, accumulator))
    return sums


def empty_panels(groups: int, depth: int, columns: int, dtype: Type) -> View:
    width = tile_width(columns, _computed(dtype))
    return View.empty((groups, cdiv(columns, width), depth, width), dtype)


def packed(builder: Builder, right: View, group_axes: int) -> View:
    """``[*groups, *depth, columns]`` as ``[groups, panels, depth, width]``, with the last panel padded."""
    groups, depths = right.offsets(0, group_axes), right.offsets(group_axes, -1)
    dtype = _BF16 if isinstance(right.buffer, Weight) and right.buffer.fits_bf16 else right.dtype
    panels = empty_panels(groups.size, depths.size, right.shape[-1], dtype)
    _, count, depth, width = panels.shape
    run = 16 if right.strides[-1] == 1 else _DEPTH  # Either way, what a task reads is close together in memory.
    grid = (groups.size, cdiv(depth, run), count)
    builder.launch(_pack, grid, right.inner(-1), groups, depths, panels, run, width=width)
    return panels


def _pack(
    task: list[Value], line: MemRef, groups: MemRef, depths: MemRef, panels: MemRef, run: Value, *, width: int
) -> None:
    group, block, panel = task
    source, target = line.shifted(groups[group]), panels.part(group, panel)
    for lanes in lanes_of(panel, line.shape[0], width):
        for k in span(block * run, min_of((block + 1) * run, depths.shape[0])):
            row = source.shifted(depths[k])[lanes]
            target[k, Lanes(0, width)] = (row.bits_as(_BITS) >> 16).to(_BF16) if panels.dtype == _BF16 else row


def multiply(builder: Builder, left: View, right: View, epilogue: Epilogue, group_axes: int = 0) -> None:
    """``[*groups, *rows, *depth]`` times ``[*groups, *depth, columns]``, into ``[*groups, *rows, columns]``."""
    multiply_packed(builder, left, builder.once(packed, right, group_axes), epilogue, group_axes)


def multiply_packed(builder: Builder, left: View, panels: View, epilogue: Epilogue, group_axes: int) -> None:
    (groups, count, depth, width), end = panels.shape, epilogue.out.ndim - 1
    if depth > 2 * _DEPTH * LONG_SUM:
        raise NotCompilableError  # Even the partial sums would be too many to add up accurately.
    rows = math.prod(epilogue.out.shape[group_axes:end])
    tiles, height = _row_tiles(rows, tile_height(width, left.dtype))
    fitting = _BLOCK_BYTES // (height * depth * left.dtype.itemsize)
    blocks = cdiv(tiles, min(max(fitting, _MIN_TILES), _MAX_TILES))
    wanted = cdiv(_TASKS_PER_THREAD * builder.pool.threads, groups)
    strips = min(count, cdiv(wanted, blocks))
    blocks = max(blocks, min(tiles // 4, cdiv(wanted, strips)))

    def tables(view: View) -> list[View | None]:
        """The offsets of its groups and of its rows, or None where they are all 0."""
        ranges = [(0, group_axes), (group_axes, end)]
        return [view.offsets(*axes) if any(view.strides[slice(*axes)]) else None for axes in ranges]

    source, depths = [left.inner(left.ndim).at_least(1), *tables(left)], left.offsets(end, left.ndim)
    targets = [[view.inner(-1), *tables(view)] for view in epilogue.views]
    counts = [rows, tiles, blocks, strips, cdiv(depth, cdiv(depth, _DEPTH))]
    static = {"height": height, "width": width, "steps": epilogue.steps}
    builder.launch(_multiply, (groups, blocks, strips), source, depths, panels, targets, counts, **static)


def _row_of(operand: list[MemRef], group: Value, row: Value) -> MemRef:
    line, *tables = operand
    return line.shifted(sum(table[at] for table, at in zip(tables, (group, row), strict=True) if table is not None))


def _multiply(
    task: list[Value],
    left: list[MemRef],
    depths: MemRef,
    panels: MemRef,
    targets: list[list[MemRef]],
    counts: list[Value],
    *,
    height: int,
    width: int,
    steps: Steps,
) -> None:
    (group, block, strip), (rows, tiles, blocks, strips, run) = task, counts
    _, count, depth, _ = panels.shape
    first, end = block * tiles // blocks, (block + 1) * tiles // blocks
    tall = max_of(rows - tiles * (height - 1), 0)
    sums = MemRef.local(_computed(panels.dtype), _MAX_TILES, height, width)
    for panel in span(strip * count // strips, (strip + 1) * count // strips):
        right = MemRef(panels.part(group, panel).address, panels.dtype, (depth, width), (width, 1))
        for start in span(0, depth, run):
            stop = min_of(start + run, depth)
            for tile in span(first, end):
                top, partial = tile * (height - 1) + min_of(tile, tall), sums.part(tile - first)
                bottom = min_of(top + height - (tile >= tall).to(tile.dtype), rows)
                with when(stop.equals(depth)):
                    _prefetch(targets, group, span(top, bottom), Lanes(panel * width, width))
                for is_tall in either(tile < tall):
                    indices = [top + row for row in range(height - (not is_tall))]
                    lines = [_row_of(left, group, row if is_tall else min_of(row, rows - 1)) for row in indices]
                    _accumulate(tile_sums(lines, right, unrolled(start, stop, 4), depths), partial, start > 0)
                with when(stop.equals(depth)):
                    for lanes in lanes_of(panel, targets[0][0].shape[0], width):
                        for row in span(top, bottom):
                            lines = [_row_of(target, group, row) for target in targets]
                            apply_epilogue(partial[row - top, partial.whole], lines, lanes, steps)


def _prefetch(targets: list[list[MemRef]], group: Value, rows: Iterable[Value], lanes: Lanes) -> None:
    """Prefetches the memory that a tile's epilogue will use, while the tile is summed."""
    for row in rows:
        for target in targets:
            for element in range(0, lanes.width, _LINE_BYTES // target[0].dtype.itemsize) if target[2] else ():
                _row_of(target, group, row).part(lanes.start + element).prefetch()


def _accumulate(sums: list[Variable], partial: MemRef, adding: Value) -> None:
    with when(adding):
        for row, accumulator in enumerate(sums):
            accumulator += partial[row, partial.whole]
    for row, accumulator in enumerate(sums):
        partial[row, partial.whole] = accumulator
