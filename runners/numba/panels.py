"""The right factor of a product, packed into panels that are a few vectors wide.

A product of few rows takes as long as reading its panels. So a weight in half precision stays so, and one that loses
nothing as bf16 is packed as that.
"""

import numpy as np

from ir.dtype import Array
from runners.numba.compiler.flow import lanes_of, span
from runners.numba.compiler.half import BF16, F32
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import min_of
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import Type, Value
from runners.numba.compiler.views import View, Weight, cdiv

_MIN_BF16 = 1 << 16  # A weight with fewer elements stays in the cache.


def fits_bf16(weight: Array) -> bool:
    """Whether it is large, and the low half of each f32 is zero. Most weights show otherwise in their first row."""
    if weight.dtype != F32 or weight.size < _MIN_BF16 or weight.ndim != 2:
        return False
    return not any(np.bitwise_or.reduce(part.view(np.uint32), None) & 0xFFFF for part in (weight[0], weight))


def tile_width(columns: int, dtype: Type) -> int:
    """The width that wastes the least. A tile of few vectors has to load more for each multiplication."""
    lanes = TARGET.lanes(dtype)
    if 2 * columns <= lanes:
        return max(4 if dtype.kind == "i" else 2, 1 << (columns - 1).bit_length())
    costs = {2: 1.0, 1: 1.3} if TARGET.registers == 16 else {4: 1.0, 2: 1.1, 1: 1.6}
    return lanes * min(costs, key=lambda count: cdiv(columns, lanes * count) * count * costs[count])


def empty_panels(groups: int, depth: int, columns: int, dtype: Type) -> View:
    width = tile_width(columns, dtype)
    return View.empty((groups, cdiv(columns, width), depth, width), dtype)


def packed(builder: Builder, right: View, group_axes: int) -> View:
    """``[*groups, *depth, columns]`` as ``[groups, panels, depth, width]``, with the last panel padded."""
    groups, depths = right.offsets(0, group_axes), right.offsets(group_axes, -1)
    dtype = BF16 if isinstance(right.buffer, Weight) and right.buffer.fits_bf16 else right.dtype
    panels = empty_panels(groups.size, depths.size, right.shape[-1], dtype)
    _, count, depth, width = panels.shape
    run = 16 if right.strides[-1] == 1 else 256  # Either way, what a task reads is close together in memory.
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
            target[k, Lanes(0, width)] = source.shifted(depths[k])[lanes]
