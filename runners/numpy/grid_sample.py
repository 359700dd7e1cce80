"""Sampling an image at given positions."""

import itertools
import math

import numpy as np

import ir
from ir.dtype import Array
from ir.ops.grid_sample import FARTHEST
from ir.ops.resampling import CUBIC_SLOPE
from runners.numpy.table import kernel


def _inside(op: ir.GridSampleOpIr, positions: Array, size: int) -> Array:
    """Where the padding reads these positions. Zeros leave them as they are."""
    if op.padding_mode == "reflection":
        margin, extent = (0, size - 1) if op.align_corners else (0.5, size)
        positions = extent - margin - abs((positions + margin) % max(2 * extent, 1) - extent)
    return positions if op.padding_mode == "zeros" else positions.clip(0, size - 1)


def _weights(mode: str, fraction: Array) -> dict[int, Array]:
    """By the distance from the element below a position."""
    if mode == "bilinear":
        return {0: 1 - fraction, 1: fraction}
    a = CUBIC_SLOPE
    near = [((a + 2) * t - (a + 3)) * t * t + 1 for t in (fraction, 1 - fraction)]
    far = [a * t * (1 - t) * (1 - t) for t in (fraction, 1 - fraction)]
    return {-1: far[0], 0: near[0], 1: near[1], 2: far[1]}


def _taps(op: ir.GridSampleOpIr, coordinates: Array, size: int) -> list[tuple[Array, Array]]:
    """The positions to read along an axis that has a zero at each end, and their weights."""
    positions = (coordinates + 1) * ((size - op.align_corners) / 2) - (0 if op.align_corners else 0.5)
    if op.mode != "bicubic":
        positions = _inside(op, positions, size)
    if op.mode == "nearest":
        taps = [(np.rint(positions), np.ones_like(positions))]
    else:
        below = np.floor(positions)
        taps = [(below + offset, weight) for offset, weight in _weights(op.mode, positions - below).items()]
    if op.mode == "bicubic":
        taps = [(_inside(op, tap, size), weight) for tap, weight in taps]
    return [(tap.astype(np.intp).clip(-1, size) + 1, weight) for tap, weight in taps]


@kernel(ir.GridSampleOpIr)
def grid_sample(op: ir.GridSampleOpIr, x: Array, grid: Array) -> Array:
    """With the channels last, each tap reads one row."""
    if not op.out.size:
        return np.empty(op.out.shape, x.dtype)
    batch, channels, *sizes = x.shape
    padded = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(1, 1)] * len(sizes), (0, 0)])
    table, points = padded.reshape(-1, channels), np.fmax(grid, -FARTHEST).clip(max=FARTHEST)
    out = np.zeros((*grid.shape[:-1], channels), x.dtype)
    for corner in itertools.product(*[_taps(op, points[..., -1 - axis], size) for axis, size in enumerate(sizes)]):
        rows = np.arange(batch).reshape(batch, *(1,) * len(sizes))
        for (tap, _), size in zip(corner, sizes, strict=True):
            rows = rows * (size + 2) + tap
        term = table.take(rows, 0)
        term *= np.asarray(math.prod(weight for _, weight in corner))[..., None]
        out += term
    return np.moveaxis(out, -1, 1)
