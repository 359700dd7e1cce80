"""Sampling an image, as a gather for each of the elements around a point."""

import functools
import itertools
import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dim import maximum
from ir.dtype import DType
from ir.ops.grid_sample import FARTHEST
from ir.ops.resampling import CUBIC_SLOPE
from ir.tensor import TensorIr


def _clipped(b: Builder, x: TensorIr, low: int, high: int) -> TensorIr:
    """Unlike a clamp, it takes NaN to ``low``, and has no gradient on its bounds."""
    x = b(ops.WhereOpIr, b(ops.GreaterOpIr, x, low), x, low)
    return b(ops.WhereOpIr, b(ops.LessOpIr, x, high), x, high)


def _inside(b: Builder, op: ops.GridSampleOpIr, positions: TensorIr, size: int) -> TensorIr:
    """Where the padding reads these positions. Zeros leave them as they are."""
    if op.padding_mode == "reflection":
        margin, extent = (0, size - 1) if op.align_corners else (0.5, size)
        phase = b(ops.RemainderOpIr, b.add(positions, margin), maximum(2 * extent, 1))
        positions = b.add(b(ops.SubOpIr, extent, b(ops.AbsOpIr, b.add(phase, -extent))), -margin)
    return positions if op.padding_mode == "zeros" else _clipped(b, positions, 0, size - 1)


def _weights(b: Builder, mode: str, fraction: TensorIr) -> dict[int, TensorIr]:
    """By the distance from the element below a position."""
    rest = b(ops.SubOpIr, 1, fraction)
    if mode == "bilinear":
        return {0: rest, 1: fraction}
    a = CUBIC_SLOPE
    near = [b.add(b.mul(b.add(b.mul(t, a + 2), -a - 3), b.mul(t, t)), 1) for t in (fraction, rest)]
    far = b.mul(b.mul(fraction, rest), a)
    return {-1: b.mul(far, rest), 0: near[0], 1: near[1], 2: b.mul(far, fraction)}


def _taps(b: Builder, op: ops.GridSampleOpIr, coordinates: TensorIr, size: int) -> list[tuple[TensorIr, TensorIr]]:
    """The positions to read along an axis that has a zero at each end, and their weights."""
    positions = b.mul(b.mul(b.add(coordinates, 1), 0.5), size - int(op.align_corners))
    positions = b.add(positions, None if op.align_corners else -0.5)
    if op.mode != "bicubic":
        positions = _inside(b, op, positions, size)
    if op.mode == "nearest":
        taps = [(b(ops.RoundOpIr, positions), b.number(1, positions))]
    else:
        below = b(ops.FloorOpIr, positions)
        weights = _weights(b, op.mode, b(ops.SubOpIr, positions, below))
        taps = [(b.add(below, offset or None), weight) for offset, weight in weights.items()]
    if op.mode == "bicubic":
        taps = [(_inside(b, op, tap, size), weight) for tap, weight in taps]
    return [(b.add(b(ops.ClampOpIr, b.cast(tap, DType.I64), -1, size), 1), weight) for tap, weight in taps]


@decomposition(ops.GridSampleOpIr)
def grid_sample(b: Builder, op: ops.GridSampleOpIr) -> TensorIr:
    batch, channels, *sizes = op.x.shape
    count = math.prod(op.grid.shape[1:-1])
    points = b.reshape(_clipped(b, op.grid, -FARTHEST, FARTHEST), (batch, count, len(sizes)))
    coordinates = [b.reshape(part, (batch, 1, count)) for part in b.many(ops.SplitOpIr, points, 1, 2)]
    padded = b(ops.PadOpIr, op.x, [(0, 0), (0, 0), *[(1, 1)] * len(sizes)], "constant", 0)
    table, terms = b(ops.FlattenOpIr, padded, 2, -1), []
    for corner in itertools.product(*[_taps(b, op, coordinates[-1 - axis], size) for axis, size in enumerate(sizes)]):
        index = corner[0][0]
        for (tap, _), size in zip(corner[1:], sizes[1:], strict=True):
            index = b.add(b.mul(index, size + 2), tap)
        values = b(ops.GatherOpIr, table, b(ops.ExpandOpIr, index, (batch, channels, count)), 2)
        terms.append(b.mul(values, functools.reduce(b.mul, [weight for _, weight in corner])))
    return b.reshape(functools.reduce(b.add, terms), op.out.shape)
