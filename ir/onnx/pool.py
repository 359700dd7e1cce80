"""Pools. ONNX's versions disagree on ``ceil_mode``, so its overhang is spelled as padding."""

import functools
import math

import numpy as np

from ir.dtype import Array, DType
from ir.onnx.conv import pads
from ir.onnx.emitter import Emitter, Value, rule
from ir.ops.pool import AvgPool, AvgPoolBackward, MaxPool, MaxPoolWithIndices, MaxPoolWithIndicesBackward, window_of
from ir.ops.window import Window
from ir.options import AvgPoolOptions, Pairs
from ir.tensor import Shape


def _reached(window: Window, sizes: Shape, positions: Shape) -> Pairs:
    """The padding that the windows do reach into."""
    axes = zip(window.padding, sizes, positions, window.stride, window.span, strict=True)
    return tuple(
        (begin, max((count - 1) * step + span - size - begin, 0)) for (begin, _), size, count, step, span in axes
    )


@rule(MaxPool, MaxPoolWithIndices)
def max_pool(g: Emitter, op: MaxPool | MaxPoolWithIndices) -> list[Value]:
    window, x = window_of(op.options), g.value(op.x)
    padding = _reached(window, op.x.shape[2:], op.out.shape[2:])
    # ONNX Runtime's kernel drops NaN, and starts from the lowest finite number. This mean costs it no change of layout.
    mean = "GlobalAveragePool" if op.x.dtype is DType.F32 else "ReduceSum"
    g.doubt(lambda: g("Not", g("Less", g("Abs", g(mean, op.x)), math.inf)))
    places = None
    if any(max(pair) >= taps for pair, taps in zip(padding, window.kernel, strict=True)):
        x = g("Pad", x, g.constant(pads(((0, 0), (0, 0), *padding))), -math.inf)
        places = np.pad(np.arange(math.prod(op.x.shape[2:])).reshape(op.x.shape[2:]), padding).reshape(-1)
        padding = ((0, 0),) * op.spatial
    dtypes = [op.x.dtype, DType.I64][: len(op.outputs)]
    results = g.many(
        "MaxPool",
        dtypes,
        x,
        kernel_shape=window.kernel,
        strides=window.stride,
        dilations=window.dilation,
        pads=pads(padding),
    )
    if len(results) == 2:  # ONNX counts through the whole tensor, and we through one plane.
        results[1] = g("Mod", results[1], math.prod(op.x.shape[2:]) if places is None else places.size)
        results[1] = results[1] if places is None else g("Gather", g.constant(places), results[1])
    return results


@rule(MaxPoolWithIndicesBackward)
def max_pool_backward(g: Emitter, op: MaxPoolWithIndicesBackward) -> Value:
    planes, cells = op.x.shape[:2], math.prod(op.x.shape[2:])
    flat = (*planes, math.prod(op.indices.shape[2:]))
    zeros = g("Expand", g.value(0, op.x.dtype), g.constant((*planes, cells)))
    indices, grad = g.reshape(g.index(op.indices, cells), flat), g.reshape(op.output_grad, flat)
    return g.reshape(g("ScatterElements", zeros, indices, grad, axis=2, reduction="add"), op.x.shape)


def _divisors(options: AvgPoolOptions, sizes: Shape, positions: Shape) -> Array:
    counts = []
    for size, count, taps, step, (begin, end) in zip(
        sizes, positions, options.kernel_size, options.stride, options.padding, strict=True
    ):
        starts = np.arange(count) * step - begin
        low, high = (-begin, size + end) if options.count_include_pad else (0, size)
        counts.append((starts + taps).clip(low, high) - starts.clip(low, high))
    return np.asarray(functools.reduce(np.multiply.outer, counts))


@rule(AvgPool)
def avg_pool(g: Emitter, op: AvgPool) -> Value:
    window, sizes, positions = window_of(op.options), op.x.shape[2:], op.out.shape[2:]
    counts_padding = op.options.count_include_pad
    padding = pads(_reached(window, sizes, positions))
    out = g(
        "AveragePool",
        op.x,
        kernel_shape=window.kernel,
        strides=window.stride,
        pads=padding,
        count_include_pad=int(counts_padding),
    )
    if not (counts_padding and op.options.ceil_mode):
        return out
    return g("Mul", out, g.constant(math.prod(window.kernel) / _divisors(op.options, sizes, positions), op.x.dtype))


@rule(AvgPoolBackward)
def avg_pool_backward(g: Emitter, op: AvgPoolBackward) -> Value:
    window, sizes, positions = window_of(op.options), op.x.shape[2:], op.output_grad.shape[2:]
    shares = g("Div", op.output_grad, g.constant(_divisors(op.options, sizes, positions), op.x.dtype))
    ones = g("Expand", g.value(1, op.x.dtype), g.constant((op.x.shape[1], 1, *window.kernel)))
    out = g("ConvTranspose", shares, ones, strides=window.stride, group=op.x.shape[1])
    out = g("Pad", out, g.constant(pads(((0, 0), (0, 0), *((0, step) for step in window.stride)))))
    for axis, (begin, _) in enumerate(window.padding, 2):
        out = g.slice(out, axis, begin, begin + op.x.shape[axis])
    return out
