"""Pools, one axis at a time. A loop runs over the kernel's taps or over the windows, whichever are fewer."""

import math

import numpy as np

from ir.dtype import Array
from ir.ops import pool
from ir.ops.resampling import Taps, adaptive_taps
from ir.ops.window import Window
from ir.options import AvgPoolOptions
from ir.tensor import Shape
from runners.numpy.blocks import SCRATCH_BYTES, blocks, unbuffered
from runners.numpy.indexing import check_range
from runners.numpy.resampling import axes_to_resize, resampled
from runners.numpy.sums import as_accumulator
from runners.numpy.table import kernel
from runners.numpy.window import along, covered_by, taps
from runners.sums import LONG_SUM


def _resized(x: Array, axis: int, count: int) -> Array:
    """An uninitialised array in the memory order of ``x``, with another size on a spatial axis."""
    return np.empty_like(x, shape=(*x.shape[: 2 + axis], count, *x.shape[3 + axis :]))


def _reduced(combine: np.ufunc, neutral: float, x: Array, window: Window, positions: Shape) -> Array:
    """Reduces each window with ``combine``."""
    for axis in axes_to_resize(x.shape[2:], positions):
        line, size, count = along(window, axis), x.shape[2 + axis], positions[axis]
        out, lead = _resized(x, axis, count), (slice(None),) * (2 + axis)
        if line.kernel[0] > min(LONG_SUM, 8 * count):
            for index in range(count):
                part = x[*lead, *covered_by(line, (size,), (index,))]
                dtype = np.float64 if combine is np.add else None
                out[*lead, index : index + 1] = combine.reduce(part, 2 + axis, dtype, keepdims=True)
        else:
            parts = [(x[*lead, *read], out[*lead, *windows]) for _, read, windows in taps(line, (size,), (count,))]
            parts.sort(key=lambda pair: -pair[0].shape[2 + axis])
            if len(parts) > 1 and parts[1][0].shape == out.shape:  # Starting from two full taps saves a pass.
                combine(parts.pop(0)[0], parts.pop(0)[0], out=out)
            else:
                out.fill(neutral)
            for part, target in parts:
                combine(target, part, out=target)
        x = out
    return x


@kernel(pool.MaxPool)
@unbuffered()
def max_pool(op: pool.MaxPool | pool.MaxPoolWithIndices, x: Array) -> Array:
    return _reduced(np.maximum, -np.inf, x, pool.window_of(op.options), op.out.shape[2:])


@kernel(pool.MaxPoolWithIndices)
def max_pool_with_indices(op: pool.MaxPoolWithIndices, x: Array) -> tuple[Array, Array]:
    out, window = max_pool(op, x), pool.window_of(op.options)
    find = _argmax_by_window if math.prod(window.kernel) > math.prod(out.shape[2:]) else _argmax_by_tap
    return out, find(x, out, window).astype(op.indices.dtype.numpy, copy=False)


def _argmax_by_window(x: Array, out: Array, window: Window) -> Array:
    flat = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
    indices = np.empty(out.shape, np.int64)
    for position in np.ndindex(out.shape[2:]):
        sources = covered_by(window, x.shape[2:], position)
        best = x[:, :, *sources].reshape(*x.shape[:2], flat[sources].size).argmax(2)
        indices[:, :, *position] = flat[sources].ravel()[best]
    return indices


def _argmax_by_tap(x: Array, out: Array, window: Window) -> Array:
    """Ranks the taps, the first highest, and keeps the best rank that equals the maximum: masked copies are slow."""
    found = list(taps(window, x.shape[2:], out.shape[2:]))[::-1]
    best, has_nan = np.zeros_like(out, np.min_scalar_type(len(found))), np.isnan(out).any()
    for rank, (_, sources, windows) in enumerate(found):
        part, ranks = x[:, :, *sources], best[:, :, *windows]
        is_max = part == out[:, :, *windows]
        if has_nan:
            is_max |= np.isnan(part)
        np.maximum(ranks, is_max.view(np.uint8) * best.dtype.type(rank), out=ranks)
    pitches = np.array([math.prod(x.shape[axis + 1 :]) for axis in range(2, x.ndim)])
    shifts = (np.array([tap for tap, _, _ in found]) * window.dilation - np.array(window.padding)[:, 0]) @ pitches
    corners = np.moveaxis(np.indices(out.shape[2:]), 0, -1) @ (pitches * window.stride)
    indices: Array = shifts.take(best)
    indices += corners
    return indices


@kernel(pool.MaxPoolWithIndicesBackward)
def max_pool_backward(op: pool.MaxPoolWithIndicesBackward, x: Array, output_grad: Array, indices: Array) -> Array:
    plane = math.prod(x.shape[2:])
    check_range(indices, plane)
    output_grad = as_accumulator(op, output_grad)
    out = np.zeros(x.shape, output_grad.dtype)
    for block in blocks(x.shape[:2], SCRATCH_BYTES // 128 // math.prod(indices.shape[2:])):
        part = out[block]
        starts = np.arange(0, part.size, plane).reshape(part.shape[:2] + (1,) * op.spatial)
        np.add.at(part.reshape(-1), (indices[block] + starts).reshape(-1), output_grad[block].reshape(-1))
    return out.astype(x.dtype, copy=False)


def window_lengths(options: AvgPoolOptions, sizes: Shape, positions: Shape) -> list[Array]:
    """For each axis, how many elements count in each window."""
    lengths = []
    for size, count, length, step, (begin, end) in zip(
        sizes, positions, options.kernel_size, options.stride, options.padding, strict=True
    ):
        starts = np.arange(count) * step - begin
        if options.count_include_pad:
            lengths.append(np.minimum(length, (size - starts).astype(np.float64) + end))
        else:
            lengths.append(np.minimum(starts + length, size) - starts.clip(min=0))
    return lengths


def _outer(lengths: list[Array]) -> Array:
    return np.asarray(math.prod(np.ix_(*[length.astype(np.float64) for length in lengths])))


@kernel(pool.AvgPool)
@unbuffered()
def avg_pool(op: pool.AvgPool, x: Array) -> Array:
    out = _reduced(np.add, 0, x, pool.window_of(op.options), op.out.shape[2:])
    out /= _outer(window_lengths(op.options, x.shape[2:], out.shape[2:])).astype(x.dtype)
    return out


@kernel(pool.AvgPoolBackward)
@unbuffered()
def avg_pool_backward(op: pool.AvgPoolBackward, x: Array, output_grad: Array) -> Array:
    sizes, positions = x.shape[2:], output_grad.shape[2:]
    grad: Array = as_accumulator(op, output_grad) / _outer(window_lengths(op.options, sizes, positions)).astype(x.dtype)
    for axis in axes_to_resize(positions, sizes):
        line, size, count = along(pool.window_of(op.options), axis), sizes[axis], positions[axis]
        out, lead = _resized(grad, axis, size), (slice(None),) * (2 + axis)
        out.fill(0)
        if line.kernel[0] > 8 * count:
            for index in range(count):
                out[*lead, *covered_by(line, (size,), (index,))] += grad[*lead, index : index + 1]
        else:
            for _, sources, windows in taps(line, (size,), (count,)):
                out[*lead, *sources] += grad[*lead, *windows]
        grad = out
    return grad.astype(x.dtype, copy=False)


def _adaptive(sizes: Shape, counts: Shape) -> tuple[list[Taps], Array]:
    """Each axis's taps, and how many elements each window has."""
    found = list(map(adaptive_taps, sizes, counts))
    return found, _outer([np.bincount(axis.targets) for axis in found])


@kernel(pool.AdaptiveAvgPool)
def adaptive_avg_pool(op: pool.AdaptiveAvgPool, x: Array) -> Array:
    if math.prod(op.output_size) == 1:
        area = math.prod(x.shape[2:])
        planes = x.reshape(*x.shape[:2], area)
        sums = planes.sum(2, np.float64) if area > LONG_SUM else planes @ np.ones(area, x.dtype)
        return np.asarray(sums / area, x.dtype).reshape(op.out.shape)
    found, divisors = _adaptive(x.shape[2:], op.output_size)
    out = resampled(x, found, op.output_size)
    out /= divisors.astype(x.dtype)
    return out


@kernel(pool.AdaptiveAvgPoolBackward)
def adaptive_avg_pool_backward(op: pool.AdaptiveAvgPoolBackward, x: Array, output_grad: Array) -> Array:
    if math.prod(output_grad.shape[2:]) == 1:
        out = np.empty_like(x)
        out[...] = output_grad / math.prod(x.shape[2:])
        return out
    found, divisors = _adaptive(x.shape[2:], output_grad.shape[2:])
    return resampled(output_grad / divisors.astype(x.dtype), [axis.transposed() for axis in found], x.shape[2:])
