"""Sliding windows over channels-last arrays, ``[batch, *spatial, channels]``, in any number of dimensions."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ir.dtype import Array
from ir.ops.window import Window
from ir.tensor import Shape


def channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def padded(x: Array, window: Window) -> Array:
    """Channels-last ``x``, contiguous, with the window's padding of zeros."""
    if not any(map(any, window.padding)):
        return np.ascontiguousarray(x)
    sizes = [size + sum(pair) for size, pair in zip(x.shape[1:-1], window.padding, strict=True)]
    result = np.empty((x.shape[0], *sizes, x.shape[-1]), x.dtype)
    inner = result
    for axis, (begin, end) in enumerate(window.padding, 1):
        before, stop = (slice(None),) * axis, result.shape[axis] - end
        inner[(*before, slice(begin))] = inner[(*before, slice(stop, None))] = 0
        inner = inner[(*before, slice(begin, stop))]
    inner[...] = x
    return result


def patches(x: Array, window: Window, positions: Shape) -> Array:
    """A view of padded, channels-last ``x`` as ``[batch, *positions, *kernel, channels]``."""
    batch, *steps, channel = x.strides
    moves = [step * stride for step, stride in zip(steps, window.stride, strict=True)]
    gaps = [step * dilation for step, dilation in zip(steps, window.dilation, strict=True)]
    shape = (x.shape[0], *positions, *window.kernel, x.shape[-1])
    return as_strided(x, shape, (batch, *moves, *gaps, channel), writeable=False)


def taps(
    window: Window, sizes: Shape, positions: Shape
) -> Iterator[tuple[Shape, tuple[slice, ...], tuple[slice, ...]]]:
    """Each tap of the kernel that meets an unpadded input of ``sizes``, in order.

    Yields:
        The tap, the cells that it reads, and the windows in which it reads them: slices for each spatial axis.
    """
    axes = []
    for size, count, kernel, step, (begin, _), gap in zip(
        sizes, positions, window.kernel, window.stride, window.padding, window.dilation, strict=True
    ):
        found = []
        for tap in range(max(0, (begin - (count - 1) * step) // gap), min(kernel, (size + begin) // gap + 1)):
            shift = tap * gap - begin
            first, last = max(0, -(shift // step)), min(count - 1, (size - 1 - shift) // step)
            if first <= last:
                found.append((tap, slice(first * step + shift, last * step + shift + 1, step), slice(first, last + 1)))
        axes.append(found)
    for combination in itertools.product(*axes):
        tap_of, cells, windows = zip(*combination, strict=True)
        yield tap_of, cells, windows
