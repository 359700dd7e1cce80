"""Pools. ONNX's versions disagree on ``ceil_mode``, so its overhang is expressed as padding."""

import functools
import math
from typing import Any

import attrs

from ir.dim import dims_in, possibly, surely
from ir.dtype import DType
from ir.onnx.conv import convolved
from ir.onnx.emitter import LONG_SUM, Emitter, Value, pads, rule
from ir.onnx.reduction import nan_flags
from ir.ops.pool import AvgPool, AvgPoolBackward, MaxPool, MaxPoolWithIndices, MaxPoolWithIndicesBackward, window_of
from ir.ops.window import Window
from ir.options import AvgPoolOptions, Pairs
from ir.tensor import Shape


def _window(window: Window, padding: Pairs) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": pads(padding)}


def _padding(op: MaxPool | MaxPoolWithIndices | AvgPool) -> Pairs:
    """With any overhang. Where that is a named size, it is for a Pad to add, since an attribute cannot hold it."""
    window = window_of(op.options)
    read = window.padding_read(op.x.shape[2:], op.out.shape[2:])
    return window.padding if dims_in(read) and not op.options.ceil_mode else read


def _planes(shape: Shape) -> Shape:
    return (shape[0] * shape[1], 1, *shape[2:])


@rule(MaxPool, MaxPoolWithIndices)
def max_pool(g: Emitter, op: MaxPool | MaxPoolWithIndices) -> list[Value]:
    """ONNX Runtime's pools take an empty batch, but not a lack of channels."""
    if surely(op.x.shape[1] > 0):
        return _max_pool(g, op, g.value(op.x))
    return [g.reshape(out, op.out.shape) for out in _max_pool(g, op, g.reshape(op.x, _planes(op.x.shape)))]


def _max_pool(g: Emitter, op: MaxPool | MaxPoolWithIndices, x: Value) -> list[Value]:
    window, padding = window_of(op.options), _padding(op)
    # ONNX Runtime's kernel drops NaN, and starts from the lowest finite number. This mean costs it no change of layout.
    mean = "GlobalAveragePool" if op.x.dtype is DType.F32 else "ReduceSum"
    g.guard(lambda: g("Not", g("Less", g("Abs", g(mean, op.x)), math.inf)))
    sizes, edges = op.x.shape[2:], ((0, 0), (0, 0), *padding)
    pairs = zip(padding, window.kernel, strict=True)
    if padded := bool(dims_in(padding)) or any(max(pair) >= taps for pair, taps in pairs):
        x = g.pad(x, edges, -math.inf)
    attributes = _window(window, ((0, 0),) * op.spatial if padded else padding) | {"dilations": window.dilation}
    pool = functools.partial(g.many, "MaxPool", [op.x.dtype, DType.I64][: len(op.outputs)], **attributes)
    if isinstance(op, MaxPool):
        return pool(x)
    (out, indices), (flags, first_nans) = pool(x), pool(nan_flags(g, x, x.dtype))
    has_nan = g("Equal", flags, 1)
    indices = g("Where", has_nan, first_nans, indices)
    # ONNX's indices are into the whole tensor, with any explicit padding. Ours are into one unpadded plane.
    plane = math.prod(size + sum(pair) * padded for size, pair in zip(sizes, padding, strict=True))
    indices = g("Mod", indices, plane)
    if padded:
        unpadded = g.pad(g.reshape(g.range(math.prod(sizes)), sizes), padding)
        indices = g("Gather", g.reshape(unpadded, (plane,)), indices)
    return [g("Where", has_nan, math.nan, out), indices]


@rule(MaxPoolWithIndicesBackward)
def max_pool_backward(g: Emitter, op: MaxPoolWithIndicesBackward) -> Value:
    planes, plane = op.x.shape[:2], math.prod(op.x.shape[2:])
    flat = (*planes, math.prod(op.indices.shape[2:]))
    indices, grad = g.reshape(g.index(op.indices, plane), flat), g.reshape(g.for_sum(op.output_grad, flat[2]), flat)
    zeros = g.full(0, grad.dtype, (*planes, plane))
    return g.reshape(g("ScatterElements", zeros, indices, grad, axis=2, reduction="add"), op.x.shape)


def _averaged(g: Emitter, sums: Value, options: AvgPoolOptions, sizes: Shape, positions: Shape) -> Value:
    """``sums``, one for each window, divided by the number of elements that count in each."""
    counts = []
    axes = zip(sizes, positions, options.kernel_size, options.stride, options.padding, strict=True)
    for axis, (size, count, taps, step, (begin, end)) in enumerate(axes):
        starts = g("Sub", g("Mul", g.range(count), step), begin)
        bounds = (-begin, size + end) if options.count_include_pad else (0, size)
        lengths = g("Sub", g("Clip", g("Add", starts, taps), *bounds), g("Clip", starts, *bounds))
        counts.append(g.reshape(lengths, (count,) + (1,) * (len(sizes) - axis - 1)))
    return g("Div", sums, g.cast(functools.reduce(functools.partial(g, "Mul"), counts), sums.dtype))


@rule(AvgPool)
def avg_pool(g: Emitter, op: AvgPool) -> Value:
    window, sizes, positions = window_of(op.options), op.x.shape[2:], op.out.shape[2:]
    counts_padding = op.options.count_include_pad
    padding, area = _padding(op), math.prod(window.kernel)
    if dims_in(padding, area) or area > LONG_SUM or possibly(op.x.shape[1] == 0):
        planes, ones = _planes(op.x.shape), g.full(1, op.x.dtype, (1, 1, *window.kernel))
        sums = convolved(
            g, g.reshape(op.x, planes), planes, ones, attrs.evolve(window, padding=padding), limit=LONG_SUM
        )
        return g.reshape(_averaged(g, sums, op.options, sizes, positions), op.out.shape)
    out = g("AveragePool", op.x, **_window(window, padding), count_include_pad=int(counts_padding))
    if not (counts_padding and op.options.ceil_mode):
        return out
    return g("Mul", out, _averaged(g, g.value(area, out.dtype), op.options, sizes, positions))


@rule(AvgPoolBackward)
def avg_pool_backward(g: Emitter, op: AvgPoolBackward) -> Value:
    window, sizes, positions = window_of(op.options), op.x.shape[2:], op.output_grad.shape[2:]
    scaled = _averaged(g, g.value(op.output_grad), op.options, sizes, positions)
    groups = 1 if dims_in(op.x.shape[1]) else op.x.shape[1]
    planes = scaled if groups > 1 else g.reshape(scaled, _planes(op.output_grad.shape))
    ones = g.full(1, op.x.dtype, (groups, 1, *window.kernel))
    out = g("ConvTranspose", planes, ones, strides=window.stride, group=groups)
    out = g.pad(out, ((0, 0), (0, 0), *((0, step) for step in window.stride)))
    for axis, (begin, _) in enumerate(window.padding, 2):
        out = g.slice(out, axis, begin, begin + op.x.shape[axis])
    return out if groups > 1 else g.reshape(out, op.x.shape)
