"""Pools, one tap of the window at a time."""

import math

import numpy as np

from ir.dtype import Array
from ir.ops.pool import AdaptiveAvgPool, MaxPool, MaxPoolWithIndices, MaxPoolWithIndicesBackward, window_of
from runners.errors import ExecutionError
from runners.numpy.table import kernel
from runners.numpy.window import taps


@kernel(MaxPool)
def max_pool(op: MaxPool | MaxPoolWithIndices, x: Array) -> Array:
    out = np.full_like(x, -np.inf, shape=op.out.shape)
    for _, cells, windows in taps(window_of(op.options), x.shape[2:], op.out.shape[2:]):
        part = out[:, :, *windows]
        np.maximum(part, x[:, :, *cells], out=part)
    return out


@kernel(MaxPoolWithIndices)
def max_pool_with_indices(op: MaxPoolWithIndices, x: Array) -> tuple[Array, Array]:
    out = max_pool(op, x)
    places = np.arange(math.prod(x.shape[2:]), dtype=op.indices.dtype.numpy).reshape(x.shape[2:])
    indices = np.empty_like(out, places.dtype)
    for _, cells, windows in reversed(list(taps(window_of(op.options), x.shape[2:], op.out.shape[2:]))):
        part = x[:, :, *cells]
        np.copyto(indices[:, :, *windows], places[cells], where=(part == out[:, :, *windows]) | np.isnan(part))
    return out, indices


@kernel(MaxPoolWithIndicesBackward)
def max_pool_backward(op: MaxPoolWithIndicesBackward, x: Array, output_grad: Array, indices: Array) -> Array:
    plane = math.prod(x.shape[2:])
    if (bad := indices[(indices < 0) | (indices >= plane)]).size:
        raise ExecutionError(f"index {bad[0]} is out of range for a size of {plane}")
    starts = np.arange(0, x.size, plane).reshape(x.shape[:2] + (1,) * op.spatial)
    out = np.zeros(x.size, x.dtype)
    np.add.at(out, (indices + starts).reshape(-1), output_grad.reshape(-1))
    return out.reshape(x.shape)


@kernel(AdaptiveAvgPool)
def adaptive_avg_pool(op: AdaptiveAvgPool, x: Array) -> Array:
    if math.prod(op.output_size) == 1:
        return np.asarray(x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True), x.dtype)
    for axis, count in enumerate(op.output_size, 2):
        size, index = x.shape[axis], np.arange(count)
        bounds = np.stack([index * size // count, -(-(index + 1) * size // count)], 1)
        sums = np.add.reduceat(x, bounds.reshape(-1).clip(max=size - 1)[:-1], axis).take(2 * index, axis)
        x = sums / np.diff(bounds).astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
    return x
