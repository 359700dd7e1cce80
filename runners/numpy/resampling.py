"""Applying sparse taps along the spatial axes of an array, whatever its order in memory."""

import math

import numpy as np

from ir.dtype import Array
from ir.ops.resampling import Taps
from ir.tensor import Shape
from runners.numpy.blocks import SCRATCH_BYTES, blocks
from runners.sums import LONG_SUM

_BAND_TARGETS, _BAND_SOURCES = 32, 256


def axes_to_resize(sizes: Shape, counts: Shape) -> list[int]:
    """The spatial axes in an order that keeps intermediate arrays small, and leaves the last axis the least work."""
    growth = [count / size for size, count in zip(sizes, counts, strict=True)]
    return sorted(range(len(sizes)), key=lambda axis: (growth[axis], -axis if growth[axis] > 1 else axis))


def memory_order(x: Array) -> list[int]:
    """The axes of ``x``, from the longest stride to the shortest."""
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def resampled(x: Array, taps: list[Taps], counts: Shape, *, is_nearest: bool = False) -> Array:
    """``x`` with each spatial axis resized to its count by its taps, in new memory.

    Args:
        is_nearest: Each target has one tap, of weight 1.
    """
    if not x.size:
        return np.empty(x.shape[:2] + counts, x.dtype)
    order = memory_order(x)
    axes = [axis for axis in axes_to_resize(x.shape[2:], counts) if x.shape[2 + axis] != counts[axis]]
    if not axes:
        return x.copy("K")
    x = x.transpose(order)
    for axis in axes:
        place, count = order.index(2 + axis), counts[axis]
        before, after = x.shape[:place], x.shape[place + 1 :]
        lines = x.reshape(math.prod(before), -1, math.prod(after))
        if is_nearest:
            lines = lines.take(taps[axis].sources, 1, mode="clip")
        else:
            lines = (_by_bands if np.isfinite(lines).all() else _tap_by_tap)(lines, taps[axis], count)
        x = lines.reshape(*before, count, *after)
    return x.transpose(np.argsort(order))


def _by_bands(x: Array, taps: Taps, count: int) -> Array:
    """Multiplies the middle axis by dense pieces of the matrix, whose zeros would spread a NaN or an infinity."""
    out = np.empty((len(x), count, x.shape[2]), x.dtype)
    step = max(1, min(_BAND_TARGETS, _BAND_SOURCES * count // x.shape[1]))
    bounds = taps.targets.searchsorted(np.arange(0, count + step, step))
    for start, first, last in zip(range(0, count, step), bounds[:-1], bounds[1:], strict=True):
        band, (targets, sources, weights) = out[:, start : start + step], (column[first:last] for column in taps)
        if first == last:
            band[...] = 0
            continue
        inputs = x[:, sources.min() : sources.max() + 1]
        matrix = np.zeros((band.shape[1], inputs.shape[1]), np.float64 if inputs.shape[1] > LONG_SUM else x.dtype)
        np.add.at(matrix, (targets - start, sources - sources.min()), weights.astype(matrix.dtype))
        if x.shape[2] == 1:
            np.matmul(inputs[..., 0], matrix.T, out=band[..., 0])
        else:
            np.matmul(matrix, inputs, out=band)
    return out


def _tap_by_tap(x: Array, taps: Taps, count: int) -> Array:
    out = np.zeros((len(x), count, x.shape[2]), x.dtype)
    targets, starts = np.unique(taps.targets, return_index=True)
    for outer, inner in blocks((len(x), x.shape[2]), SCRATCH_BYTES // taps.weights.nbytes):
        terms = x[outer, taps.sources, inner] * taps.weights[:, None]
        out[outer, targets, inner] = np.add.reduceat(terms, starts, 1)
    return out
