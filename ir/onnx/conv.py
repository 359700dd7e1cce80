"""Convolutions."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import LONG_VECTOR_SUM, Emitter, Value, pads, rule
from ir.ops.conv import Conv
from ir.ops.conv_transpose import ConvTranspose
from ir.ops.window import Window
from ir.options import ConvOptions, DeformConvOptions
from ir.tensor import Shape, TensorIr

_MAX_PIECES = 256


def _pieces(length: int, terms: int) -> Iterable[tuple[int, int]]:
    """Where to cut one axis of a long sum. ONNX Runtime has no convolution in f64, so such a sum is taken in pieces."""
    count = min(-(-2 * terms // LONG_VECTOR_SUM), length, _MAX_PIECES)
    return itertools.pairwise(length * piece // count for piece in range(count + 1))


def _total(g: Emitter, parts: Iterable[Value]) -> Value:
    return functools.reduce(functools.partial(g, "Add"), (g.cast(part, DType.F64) for part in parts))


def _channels(g: Emitter, x: Value, shape: Shape, groups: int, start: int, end: int) -> Value:
    """That range of each group's channels, which are on the second axis."""
    grouped = g.reshape(x, (shape[0], groups, shape[1] // groups, -1))
    return g.reshape(g.slice(grouped, 2, start, end), (shape[0], -1, *shape[2:]))


def _biased(g: Emitter, out: Value, bias: TensorIr | None, spatial: int) -> Value:
    return g("Add", out, g.reshape(g.cast(bias, out.dtype), bias.shape + (1,) * spatial)) if bias else out


def _window(options: ConvOptions | DeformConvOptions) -> dict[str, Any]:
    return {"strides": options.stride, "pads": pads(options.padding), "dilations": options.dilation}


def long_conv(g: Emitter, x: Value, shape: Shape, weight: Value, window: Window, groups: int = 1) -> Value:
    """A convolution of ``x``, which has ``shape``, as the f64 sum of convolutions with pieces of ``weight``."""
    conv = functools.partial(g, "Conv", strides=window.stride, dilations=window.dilation, group=groups)
    lengths = (shape[1] // groups, *window.kernel)
    axis = 1 + lengths.index(max(lengths))
    parts = []
    padded = x if axis == 1 else g.pad(x, ((0, 0), (0, 0), *window.padding))
    for start, end in _pieces(max(lengths), math.prod(lengths)):
        piece = g.slice(weight, axis, start, end)
        if axis == 1:
            parts.append(conv(_channels(g, x, shape, groups, start, end), piece, pads=pads(window.padding)))
        else:
            gap, size = window.dilation[axis - 2], shape[axis] + sum(window.padding[axis - 2])
            parts.append(conv(g.slice(padded, axis, start * gap, size - (max(lengths) - end) * gap), piece))
    return _total(g, parts)


@rule(Conv)
def conv(g: Emitter, op: Conv) -> Value:
    options = op.options
    if math.prod(op.weight.shape[1:]) > LONG_VECTOR_SUM:
        out = long_conv(g, g.value(op.x), op.x.shape, g.value(op.weight), Window.of_conv(op), options.groups)
        return _biased(g, out, op.bias, op.spatial)
    return g("Conv", *op.inputs, **_window(options), group=options.groups)


@rule(ConvTranspose)
def conv_transpose(g: Emitter, op: ConvTranspose) -> Value:
    options, depth = op.options, op.x.shape[1] // op.options.groups
    transposed = functools.partial(
        g, "ConvTranspose", strides=options.stride, dilations=options.dilation, group=options.groups
    )
    if depth > LONG_VECTOR_SUM:
        shape = (1, *op.weight.shape)
        parts = []
        for start, end in _pieces(depth, depth):
            weight = _channels(g, g.value(op.weight), shape, options.groups, start, end)
            x = _channels(g, g.value(op.x), op.x.shape, options.groups, start, end)
            parts.append(transposed(x, g.reshape(weight, (-1, *shape[2:]))))
        out = _total(g, parts)
    elif all(extra < step for extra, step in zip(options.padding_out, options.stride, strict=True)):
        return transposed(*op.inputs, pads=pads(options.padding), output_padding=options.padding_out)
    else:
        out = transposed(op.x, op.weight)
    out = g.pad(out, ((0, 0), (0, 0), *((0, extra) for extra in options.padding_out)))
    for axis, (begin, _) in enumerate(options.padding, 2):
        out = g.slice(out, axis, begin, begin + op.out.shape[axis])
    return _biased(g, out, op.bias, op.spatial)


@rule(ops.DeformConv2dOpIr)
def deform_conv(g: Emitter, op: ops.DeformConv2dOpIr) -> Value:
    options = op.options
    g.guard_nan(op.offset)
    dtype = DType.F64 if math.prod(op.weight.shape[1:]) > LONG_VECTOR_SUM else op.x.dtype
    inputs = [tensor and g.cast(tensor, dtype) for tensor in (op.x, op.weight, op.offset, op.bias, op.mask)]
    return g("DeformConv", *inputs, **_window(options), group=options.weight_groups, offset_group=options.offset_groups)
