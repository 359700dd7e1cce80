"""Pools. ONNX's versions disagree on ``ceil_mode``, so its overhang is spelled as padding."""

import functools
import math

import attrs

from ir.dtype import DType
from ir.onnx.conv import long_conv
from ir.onnx.emitter import LONG_SUM, Emitter, Value, pads, rule
from ir.onnx.reduction import nan_flags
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
    sizes, edges = op.x.shape[2:], ((0, 0), (0, 0), *padding)
    if padded := any(max(pair) >= taps for pair, taps in zip(padding, window.kernel, strict=True)):
        x = g.pad(x, edges, -math.inf)
    pool = functools.partial(
        g.many,
        "MaxPool",
        [op.x.dtype, DType.I64][: len(op.outputs)],
        kernel_shape=window.kernel,
        strides=window.stride,
        dilations=window.dilation,
        pads=[0, 0] * op.spatial if padded else pads(padding),
    )
    if isinstance(op, MaxPool):
        return pool(x)
    (out, indices), (flags, first_nans) = pool(x), pool(nan_flags(g, x, x.dtype))
    has_nan = g("Equal", flags, 1)
    indices = g("Where", has_nan, first_nans, indices)
    # ONNX counts through the whole tensor, padded as it was given, and we through one plane.
    plane = math.prod(size + sum(pair) * padded for size, pair in zip(sizes, padding, strict=True))
    indices = g("Mod", indices, plane)
    if padded:
        places = g.pad(g.reshape(g.range(math.prod(sizes)), sizes), padding)
        indices = g("Gather", g.reshape(places, (plane,)), indices)
    return [g("Where", has_nan, math.nan, out), indices]


@rule(MaxPoolWithIndicesBackward)
def max_pool_backward(g: Emitter, op: MaxPoolWithIndicesBackward) -> Value:
    planes, cells = op.x.shape[:2], math.prod(op.x.shape[2:])
    flat = (*planes, math.prod(op.indices.shape[2:]))
    indices, grad = g.reshape(g.index(op.indices, cells), flat), g.reshape(g.for_sum(op.output_grad, flat[2]), flat)
    zeros = g.full(0, grad.dtype, (*planes, cells))
    return g.reshape(g("ScatterElements", zeros, indices, grad, axis=2, reduction="add"), op.x.shape)


def _averaged(g: Emitter, sums: Value, options: AvgPoolOptions, sizes: Shape, positions: Shape) -> Value:
    """``sums``, one for each window, over the number of cells that count in each."""
    counts = []
    axes = zip(sizes, positions, options.kernel_size, options.stride, options.padding, strict=True)
    for axis, (size, count, taps, step, (begin, end)) in enumerate(axes):
        starts = g("Sub", g("Mul", g.range(count), step), begin)
        bounds = (-begin, size + end) if options.count_include_pad else (0, size)
        cells = g("Sub", g("Clip", g("Add", starts, taps), *bounds), g("Clip", starts, *bounds))
        counts.append(g.reshape(cells, (count,) + (1,) * (len(sizes) - axis - 1)))
    return g("Div", sums, g.cast(functools.reduce(functools.partial(g, "Mul"), counts), sums.dtype))


@rule(AvgPool)
def avg_pool(g: Emitter, op: AvgPool) -> Value:
    window, sizes, positions = window_of(op.options), op.x.shape[2:], op.out.shape[2:]
    counts_padding = op.options.count_include_pad
    padding, cells = _reached(window, sizes, positions), math.prod(window.kernel)
    if cells > LONG_SUM:
        planes, ones = (math.prod(op.x.shape[:2]), 1, *sizes), g.full(1, op.x.dtype, (1, 1, *window.kernel))
        sums = long_conv(g, g.reshape(op.x, planes), planes, ones, attrs.evolve(window, padding=padding))
        return g.reshape(_averaged(g, sums, op.options, sizes, positions), op.out.shape)
    out = g(
        "AveragePool",
        op.x,
        kernel_shape=window.kernel,
        strides=window.stride,
        pads=pads(padding),
        count_include_pad=int(counts_padding),
    )
    if not (counts_padding and op.options.ceil_mode):
        return out
    return g("Mul", out, _averaged(g, g.value(cells, out.dtype), op.options, sizes, positions))


@rule(AvgPoolBackward)
def avg_pool_backward(g: Emitter, op: AvgPoolBackward) -> Value:
    window, sizes, positions = window_of(op.options), op.x.shape[2:], op.output_grad.shape[2:]
    shares = _averaged(g, g.value(op.output_grad), op.options, sizes, positions)
    ones = g.full(1, op.x.dtype, (op.x.shape[1], 1, *window.kernel))
    out = g("ConvTranspose", shares, ones, strides=window.stride, group=op.x.shape[1])
    out = g.pad(out, ((0, 0), (0, 0), *((0, step) for step in window.stride)))
    for axis, (begin, _) in enumerate(window.padding, 2):
        out = g.slice(out, axis, begin, begin + op.x.shape[axis])
    return out
