"""The matrix product behind linear layers and convolutions.

The left factor is read in place, through a table of offsets for its rows and one for its depth: a view of windows
over an image is such a matrix, so no patches are copied. The right factor is packed into panels. A tile of the result,
a few rows of one panel, is summed in registers.
"""

import math
from collections.abc import Iterable, Iterator

from runners.numba.compiler.flow import either, lanes_of, span, when
from runners.numba.compiler.half import computed
from runners.numba.compiler.integers import dot_add
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import max_of, min_of, multiply_add
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Type, Value, Variable, constant, where
from runners.numba.compiler.views import View, cdiv
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue, lines_of
from runners.numba.panels import packed
from runners.sums import LONG_SUM

_DEPTH, _L1_BYTES = 256, 32 << 10  # Of a panel, at most so many rows and bytes stay in L1 during the loop over tiles.
_BLOCK_BYTES = 192 << 10  # Of the left factor, this much stays in L2 during the loop over panels.
_MIN_TILES, _MAX_TILES = 12, 32
_TASKS_PER_THREAD = 16
_LINE_BYTES = 64
_SHALLOW = 64  # A tile of less depth is summed before a prefetch would arrive.
_MAX_PADDING = 3 / 2  # The most rows that are computed for each one that is needed.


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

    With a ``table`` of offsets, a row's element is at ``table[k]`` instead. Integers are words, for ``dot_add``.
    """
    sums = [Variable(constant(0, computed(panel.dtype), panel.whole.width)) for _ in rows]
    add_product = dot_add if panel.dtype.kind == "i" else multiply_add
    for k in loop:
        line, offset = panel[k, panel.whole], None if table is None else table[k]
        for row, accumulator in zip(rows, sums, strict=True):
            accumulator.set(add_product(row[k] if offset is None else row.shifted(offset)[0], line, accumulator))
    return sums


def multiply(builder: Builder, left: View, right: View, epilogue: Epilogue, group_axes: int = 0) -> None:
    """``[*groups, *rows, *depth]`` times ``[*groups, *depth, columns]``, into ``[*groups, *rows, columns]``."""
    multiply_packed(builder, left, builder.once(packed, right, group_axes), epilogue, group_axes)


def multiply_packed(builder: Builder, left: View, panels: View, epilogue: Epilogue, group_axes: int) -> None:
    (groups, count, depth, width), end = panels.shape, epilogue.out.ndim - 1
    if depth > 2 * _DEPTH * LONG_SUM and left.dtype.kind == "f":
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
    run = cdiv(depth, cdiv(depth, min(_DEPTH, _L1_BYTES // (width * left.dtype.itemsize))))
    # Each thread keeps to its own rows from op to op, unless the right factor is large enough to share out.
    by_columns = depth * count * width > 2 * rows * (depth + count * width)
    counts = [rows, tiles, blocks, strips, run, int(by_columns)]
    static = {"height": height, "width": width, "steps": epilogue.steps}
    builder.launch(_multiply, (groups * blocks * strips,), source, depths, panels, targets, counts, **static)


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
    (number,), (rows, tiles, blocks, strips, run, by_columns), (groups, count, depth, _) = task, counts, panels.shape
    block = where(by_columns > 0, number % blocks, number // (groups * strips))
    part = where(by_columns > 0, number // blocks, number % (groups * strips))
    group, strip = part // strips, part % strips
    first, end = block * tiles // blocks, (block + 1) * tiles // blocks
    tall = max_of(rows - tiles * (height - 1), 0)
    share = (run + end - first - 1) // (end - first)
    sums = MemRef.local(computed(panels.dtype), _MAX_TILES, height, width)
    for panel in span(strip * count // strips, (strip + 1) * count // strips):
        right = MemRef(panels.part(group, panel).address, panels.dtype, (depth, width), (width, 1))
        for start in span(0, depth, run):
            stop = min_of(start + run, depth)
            for tile in span(first, end):
                top, partial = tile * (height - 1) + min_of(tile, tall), sums.part(tile - first)
                bottom = min_of(top + height - (tile >= tall).to(tile.dtype), rows)
                with when(stop.equals(depth) & (depth > _SHALLOW)):
                    _prefetch(targets, group, span(top, bottom), Lanes(panel * width, width))
                ahead = right.shifted((stop + (tile - first) * share) * width)
                for is_tall in either(tile < tall):
                    indices = [top + row for row in range(height - (not is_tall))]
                    lines = [_row_of(left, group, row if is_tall else min_of(row, rows - 1)) for row in indices]
                    loop = _fetching(start, stop, ahead, end - first)
                    _accumulate(tile_sums(lines, right, loop, depths), partial, start > 0)
                with when(stop.equals(depth)):
                    for lanes in lanes_of(panel, targets[0][0].shape[0], width):
                        _finish(partial, targets, group, top, bottom, lanes, steps)


def _finish(
    sums: MemRef, targets: list[list[MemRef]], group: Value, top: Value, bottom: Value, lanes: Lanes, steps: Steps
) -> None:
    varies = [True, *[rows is not None for *_, rows in targets[1:]]]
    for row, lines in lines_of(targets, varies, lambda x, row: _row_of(x, group, top + row), bottom - top, lanes):
        apply_epilogue(sums[row, sums.whole], lines, lanes, steps)


def _fetching(start: Value, stop: Value, ahead: MemRef, tiles: Value) -> Iterator[Value]:
    """A loop over some rows of a panel, which meanwhile prefetches one of ``ahead`` for each ``tiles`` of them.

    So the tiles fetch the next rows between them. In the innermost loop, prefetches would make LLVM spill registers.
    """
    each, fetched = _LINE_BYTES // ahead.dtype.itemsize, Variable(0)
    rows = cdiv(4 * each, ahead.whole.width)  # At a time, so that the innermost loop is not too short.
    for first in span(start, stop, rows * tiles):
        for element in range(0, rows * ahead.whole.width, each):
            ahead.part(fetched, element).prefetch(level=2)
        fetched += rows
        yield from span(first, min_of(first + rows * tiles, stop))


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
