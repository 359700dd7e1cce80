"""The matrix product behind linear layers and convolutions.

The left factor is read where it lies, through a table of offsets for its rows and one for its depth: a view of windows
over an image is such a matrix, so no patches are copied. The right factor is packed into panels, a few vectors wide.
A tile of the result, a few rows of one panel, is summed in registers.
"""

import math
from collections.abc import Iterable

from runners.numba.compiler.flow import either, lanes_of, span, unrolled, when
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import least, multiply_add
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Type, Value, Variable, constant
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue, Steps, apply_epilogue
from runners.sums import LONG_SUM

_DEPTH = 256  # Of a panel, this many rows at a time stay in the first cache while the tiles go by.
_BLOCK_BYTES = 192 << 10  # Of the left factor, this much stays in the second cache while the panels go by.
_FEWEST_TILES, _MOST_TILES = 12, 32
_TASKS_A_THREAD = 8
_LINE_BYTES = 64


def tile_width(columns: int, dtype: Type) -> int:
    """The width that wastes the least. A tile of few vectors has to load more for each multiplication."""
    lanes = TARGET.lanes(dtype)
    if 2 * columns <= lanes:
        return max(2, 1 << (columns - 1).bit_length())
    costs = {2: 1.0, 1: 1.3} if TARGET.registers == 16 else {4: 1.0, 2: 1.1, 1: 1.6}
    return lanes * min(costs, key=lambda count: -(-columns // (lanes * count)) * count * costs[count])


def tile_height(width: int, dtype: Type) -> int:
    """As many rows as there are registers for, beside a row of the panel and a number of the left factor."""
    vectors = -(-width // TARGET.lanes(dtype))
    return min((TARGET.registers - vectors - 1) // vectors, 8)


def tile_sums(
    rows: list[MemRef], panel: MemRef, depth: Iterable[Value], offsets: MemRef | None = None
) -> list[Variable]:
    """In a kernel, for each of ``rows``, the sum of ``row[k] * panel[k]`` over the loop ``depth``.

    With ``offsets``, a row's element is that far from its start instead.
    """
    sums = [Variable(constant(0, panel.dtype, panel.whole.width)) for _ in rows]
    for k in depth:
        line, offset = panel[k, panel.whole], None if offsets is None else offsets[k]
        for row, so_far in zip(rows, sums, strict=True):
            so_far.set(multiply_add(row[k] if offset is None else row.shifted(offset)[0], line, so_far))
    return sums


def empty_panels(groups: int, depth: int, columns: int, dtype: Type) -> View:
    width = tile_width(columns, dtype)
    return View.empty((groups, -(-columns // width), depth, width), dtype)


def packed(builder: Builder, right: View, group_axes: int) -> View:
    """``[*groups, *depth, columns]`` as ``[groups, panels, depth, width]``, with the last panel filled up."""
    groups, depths = right.offsets(0, group_axes), right.offsets(group_axes, -1)
    panels = empty_panels(groups.size, depths.size, right.shape[-1], right.dtype)
    _, count, depth, width = panels.shape
    run = 16 if right.strides[-1] == 1 else _DEPTH  # Either way, what is read together lies close in memory.
    grid = (groups.size, -(-depth // run), count)
    builder.launch(_pack, grid, _line(right), groups, depths, panels, run, width=width)
    return panels


def _line(view: View) -> View:
    return view[(0,) * (view.ndim - 1)]


def _pack(
    place: list[Value], line: MemRef, groups: MemRef, depths: MemRef, panels: MemRef, run: Value, *, width: int
) -> None:
    group, block, panel = place
    source, target = line.shifted(groups[group]), panels.part(group, panel)
    for lanes in lanes_of(panel, line.shape[0], width):
        for k in span(block * run, least((block + 1) * run, depths.shape[0])):
            target[k, Lanes(0, width)] = source.shifted(depths[k])[lanes]


def multiply(builder: Builder, left: View, right: View, epilogue: Epilogue, group_axes: int = 0) -> None:
    """``[*groups, *rows, *depth]`` times ``[*groups, *depth, columns]``, into ``[*groups, *rows, columns]``."""
    multiply_packed(builder, left, builder.once(packed, right, group_axes), epilogue, group_axes)


def multiply_packed(builder: Builder, left: View, panels: View, epilogue: Epilogue, group_axes: int) -> None:
    (groups, count, depth, width), end = panels.shape, epilogue.out.ndim - 1
    if depth > 2 * _DEPTH * LONG_SUM:
        raise NotCompilableError  # The sums of the runs would make a long sum themselves.
    rows = math.prod(epilogue.out.shape[group_axes:end])
    tiles = -(-rows // tile_height(width, left.dtype))
    height = -(-rows // tiles)  # The rows are shared out evenly, so each tile has this many or one fewer.
    fitting = _BLOCK_BYTES // (height * depth * left.dtype.itemsize)
    blocks = -(-tiles // min(max(fitting, _FEWEST_TILES), _MOST_TILES))
    wanted = -(-_TASKS_A_THREAD * builder.pool.threads // groups)
    strips = min(count, -(-wanted // blocks))
    blocks = max(blocks, min(tiles // 4, -(-wanted // strips)))

    def scattered(view: View) -> list[View | None]:
        tables = [(0, group_axes), (group_axes, end)]
        return [_line(view), *(view.offsets(*axes) if any(view.strides[slice(*axes)]) else None for axes in tables)]

    builder.launch(
        _multiply,
        (groups, blocks, strips),
        [left[(0,) * left.ndim][None], *scattered(left)[1:]],
        left.offsets(end, left.ndim),
        panels,
        list(map(scattered, epilogue.views)),
        [rows, tiles, blocks, strips, -(-depth // -(-depth // _DEPTH))],
        height=height,
        width=width,
        steps=epilogue.steps,
    )


def _row_of(scattered: list[MemRef], group: Value, row: Value) -> MemRef:
    line, *tables = scattered
    return line.shifted(sum(table[at] for table, at in zip(tables, (group, row), strict=True) if table is not None))


def _multiply(
    place: list[Value],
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
    (group, block, strip), (rows, tiles, blocks, strips, run) = place, counts
    _, count, depth, _ = panels.shape
    first, end = block * tiles // blocks, (block + 1) * tiles // blocks
    tall = rows - tiles * (height - 1)
    sums = MemRef.local(panels.dtype, _MOST_TILES, height, width)
    for panel in span(strip * count // strips, (strip + 1) * count // strips):
        right = MemRef(panels.part(group, panel).address, panels.dtype, (depth, width), (width, 1))
        for start in span(0, depth, run):
            stop = least(start + run, depth)
            for tile in span(first, end):
                top, kept = tile * (height - 1) + least(tile, tall), sums.part(tile - first)
                bottom = top + height - (tile >= tall).to(tile.dtype)
                with when(stop.equals(depth)):
                    _fetch(targets, group, span(top, bottom), Lanes(panel * width, width))
                for is_tall in either(tile < tall):
                    lines = [_row_of(left, group, top + row) for row in range(height - (not is_tall))]
                    _keep(tile_sums(lines, right, unrolled(start, stop, 4 if is_tall else 2), depths), kept, start > 0)
                with when(stop.equals(depth)):
                    for lanes in lanes_of(panel, targets[0][0].shape[0], width):
                        for row in span(top, bottom):
                            lines = [_row_of(target, group, row) for target in targets]
                            apply_epilogue(kept[row - top, kept.whole], lines, lanes, steps)


def _fetch(targets: list[list[MemRef]], group: Value, rows: Iterable[Value], lanes: Lanes) -> None:
    """Asks for the memory that a tile's results will need, while the tile is summed."""
    for row in rows:
        for target in targets:
            for element in range(0, lanes.width, _LINE_BYTES // target[0].dtype.itemsize) if target[2] else ():
                _row_of(target, group, row).part(lanes.start + element).prefetch()


def _keep(sums: list[Variable], kept: MemRef, adding: Value) -> None:
    with when(adding):
        for row, so_far in enumerate(sums):
            so_far += kept[row, kept.whole]
    for row, so_far in enumerate(sums):
        kept[row, kept.whole] = so_far
