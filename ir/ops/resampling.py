"""Which elements of one axis an interpolation or a pool reads, and with what weights, for any runner to use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ir.dtype import Array
from ir.ops.window import Window
from ir.options import InterpolateOptions

RADII = {"bilinear": 1, "bicubic": 2, "lanczos3": 3}
"""For each mode that filters, how many elements it reads on either side."""
CUBIC_SLOPE = -0.75
"""The parameter of the cubic convolution, in ``interpolate`` and in ``grid_sample``."""


class Taps(NamedTuple):
    """A sparse matrix, in order of its targets: ``out[targets[i]] += weights[i] * x[sources[i]]``. Weights are f64."""

    targets: Array
    sources: Array
    weights: Array

    def transposed(self) -> "Taps":
        """The taps of the gradient."""
        order = np.argsort(self.sources, kind="stable")
        return Taps(self.sources[order], self.targets[order], self.weights[order])


def adaptive_taps(size: int, count: int) -> Taps:
    """The elements of each of an adaptive pool's ``count`` windows, with weights of 1."""
    index = np.arange(count)
    starts = index * size // count
    lengths = -(-(index + 1) * size // count) - starts
    targets = index.repeat(lengths)
    sources = np.arange(len(targets)) + (starts + lengths - lengths.cumsum())[targets]
    return Taps(targets, sources, np.ones(len(targets)))


def window_taps(size: int, count: int, window: Window, axis: int) -> Taps:
    """The elements of ``count`` sliding windows, without padding. A tap's weight is its position in the kernel."""
    offsets = np.arange(window.kernel[axis])
    starts = np.arange(count) * window.stride[axis] - window.padding[axis][0]
    sources = starts[:, None] + offsets * window.dilation[axis]
    targets, inside = np.nonzero((sources >= 0) & (sources < size))
    return Taps(targets, sources[targets, inside], inside.astype(np.float64))


def interpolation_taps(size: int, count: int, options: InterpolateOptions) -> Taps:
    """The taps that resample ``size`` elements to ``count``. The nearest modes have one for each target."""
    index = np.arange(count)
    if options.mode in ("nearest", "nearest_exact") or size == count:
        return Taps(index, (2 * index + (options.mode != "nearest")) * size // (2 * count), np.ones(count))
    if options.align_corners:
        centres = index * (size - 1) / max(count - 1, 1)
    else:
        centres = ((2 * index + 1) * size - count) / (2 * count)
    if options.mode == "bilinear":
        centres = centres.clip(min=0)
    radius, weigh = RADII[options.mode], _FILTERS[options.mode]
    sources = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    weights, targets = weigh(abs(sources - centres[:, None])), index.repeat(2 * radius)
    if options.mode != "lanczos3":
        return Taps(targets, sources.clip(0, size - 1).ravel(), weights.ravel())
    inside = (sources >= 0) & (sources < size)
    weights /= weights.sum(1, where=inside, keepdims=True)
    return Taps(targets[inside.ravel()], sources[inside], weights[inside])


def cubic(distance: Any, a: float = CUBIC_SLOPE, where: Callable[..., Any] = np.where) -> Any:
    """For an array, or for a tensor with its own ``where``."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return where(distance <= 1, near, far)


def _lanczos(distance: Array) -> Array:
    weights: Array = np.sinc(distance) * np.sinc(distance / 3)
    return weights


_FILTERS = {"bilinear": lambda distance: 1 - distance, "bicubic": cubic, "lanczos3": _lanczos}
