"""Sliding windows over channels-last arrays, ``[batch, *spatial, channels]``, in any number of dimensions."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ir.dtype import Array
from ir.ops.window import Window
from ir.tensor import Shape
from runners.numpy.blocks import Block, blocks


def channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def allocate(shape: Shape, dtype: np.dtype[Any], planar: bool) -> Array:
    """An uninitialised channels-last array. If ``planar``, its memory is channels-first."""
    return channels_last(np.empty((shape[0], shape[-1], *shape[1:-1]), dtype)) if planar else np.empty(shape, dtype)


def window_blocks(window: Window, shape: Shape, max_size: int) -> Iterator[tuple[Block, Window, Shape]]:
    """Cuts ``[batch, *positions]`` into blocks of at most ``max_size`` windows.

    Yields:
        The block, a window that starts where the block does (its padding may be negative), and the block's positions.
    """
    for block in blocks(shape, max_size):
        spans = [range(count)[part] for part, count in zip(block[1:], shape[1:], strict=True)]
        moves = zip(window.padding, spans, window.stride, strict=True)
        padding = tuple([(begin - span.start * step, end) for (begin, end), span, step in moves])
        yield block, Window(window.kernel, window.stride, padding, window.dilation), tuple(map(len, spans))


def patches(x: Array, window: Window, positions: Shape, planar: bool = False) -> Array:
    """The windows over ``x``, padded with zeros, as ``[batch, *positions, *kernel, channels]``. Mostly a view."""
    shape = (len(x), *positions, *window.kernel, x.shape[-1])
    reach = [(count - 1) * step + span for count, step, span in zip(positions, window.stride, window.span, strict=True)]
    if math.prod(reach) > 2 * math.prod(shape[1:-1]):  # The windows skip most elements, and may reach very far.
        out = np.zeros(shape, x.dtype)
        for tap, sources, windows in taps(window, x.shape[1:-1], positions):
            place: tuple[slice | int, ...] = (slice(None), *windows, *tap)
            out[place] = x[:, *sources]
        return out
    x = _region(x, [-begin for begin, _ in window.padding], reach, planar)
    batch, *steps, channel = x.strides
    moves = [step * min(stride, size) for step, stride, size in zip(steps, window.stride, reach, strict=True)]
    gaps = [step * min(gap, size) for step, gap, size in zip(steps, window.dilation, reach, strict=True)]
    return as_strided(x, shape, (batch, *moves, *gaps, channel), writeable=False)


def _region(x: Array, starts: list[int], sizes: list[int], planar: bool) -> Array:
    """A rectangular region of ``x``, with zeros where it is out of bounds."""
    x = x[:, *[slice(max(start, 0), max(start + size, 0)) for start, size in zip(starts, sizes, strict=True)]]
    if x.shape[1:-1] == tuple(sizes) and x.strides[-2 if planar else -1] == x.itemsize:
        return x
    inner = result = allocate((len(x), *sizes, x.shape[-1]), x.dtype, planar)
    for axis, start in enumerate(starts, 1):
        before, begin = (slice(None),) * axis, max(-start, 0)
        inner[(*before, slice(begin))] = inner[(*before, slice(begin + x.shape[axis], None))] = 0
        inner = inner[(*before, slice(begin, begin + x.shape[axis]))]
    inner[...] = x
    return result


def along(window: Window, axis: int) -> Window:
    """The window's part on one axis."""
    part = slice(axis, axis + 1)
    return Window(window.kernel[part], window.stride[part], window.padding[part], window.dilation[part])


def covered_by(window: Window, sizes: Shape, position: Shape) -> Block:
    """The slices of an unpadded input of ``sizes`` that the window at ``position`` covers."""
    found = []
    for size, index, span, step, (begin, _), gap in zip(
        sizes, position, window.span, window.stride, window.padding, window.dilation, strict=True
    ):
        start = index * step - begin
        found.append(slice(max(start, start % gap), min(start + span, size), gap))
    return tuple(found)


def taps(window: Window, sizes: Shape, positions: Shape) -> Iterator[tuple[Shape, Block, Block]]:
    """Each tap of the kernel that overlaps an unpadded input of ``sizes``, in order.

    Yields:
        The tap, the elements that it reads, and the windows in which it reads them: slices for each spatial axis.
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
        tap_of, sources, windows = zip(*combination, strict=True)
        yield tap_of, sources, windows
