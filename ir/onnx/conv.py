"""Convolutions."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any

import attrs

from ir import ops
from ir.dim import dims_in
from ir.dtype import DType
from ir.onnx.emitter import LONG_VECTOR_SUM, Emitter, Value, pads, rule
from ir.ops.conv import Conv
from ir.ops.conv_transpose import ConvTranspose
from ir.ops.window import Window
from ir.options import ConvOptions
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
    grouped = g.reshape(x, (shape[0], groups, shape[1] // groups, math.prod(shape[2:])))
    return g.reshape(g.slice(grouped, 2, start, end), (shape[0], groups * (end - start), *shape[2:]))


def _biased(g: Emitter, out: Value, bias: TensorIr | None, spatial: int) -> Value:
    return g("Add", out, g.reshape(g.cast(bias, out.dtype), bias.shape + (1,) * spatial)) if bias else out


def window_attributes(options: ConvOptions | Window) -> dict[str, Any]:
    return {"strides": options.stride, "pads": pads(options.padding), "dilations": options.dilation}


def _is_long(terms: int, limit: int = LONG_VECTOR_SUM) -> bool:
    """Whether a sum is to be taken in pieces. The number of those is fixed, so that of its terms must be."""
    return not dims_in(terms) and terms > limit


def with_padding(g: Emitter, x: Value, window: Window, number: Value | float = 0) -> tuple[Value, Window]:
    """``x`` with the window's padding, and the window without it. An attribute cannot hold a named size."""
    padded = g.pad(x, ((0, 0), (0, 0), *window.padding), number)
    return padded, attrs.evolve(window, padding=((0, 0),) * len(window.kernel))


def convolved(
    g: Emitter, x: Value, shape: Shape, weight: Value, window: Window, groups: int = 1, limit: int = LONG_VECTOR_SUM
) -> Value:
    """A convolution of ``x``, which has ``shape``. Over ``limit`` terms, it is an f64 sum over pieces of ``weight``."""
    if dims_in(window.padding):
        shape = (*shape[:2], *(size + sum(pair) for size, pair in zip(shape[2:], window.padding, strict=True)))
        x, window = with_padding(g, x, window)
    conv = functools.partial(g, "Conv", strides=window.stride, dilations=window.dilation, group=groups)
    lengths = (shape[1] // groups, *window.kernel)
    if not _is_long(math.prod(lengths), limit):
        return conv(x, weight, pads=pads(window.padding))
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
    if dims_in(options.padding) or _is_long(math.prod(op.weight.shape[1:])):
        out = convolved(g, g.value(op.x), op.x.shape, g.value(op.weight), Window.of_conv(op), options.groups)
        return _biased(g, out, op.bias, op.spatial)
    return g("Conv", *op.inputs, **window_attributes(options), group=options.groups)


@rule(ConvTranspose)
def conv_transpose(g: Emitter, op: ConvTranspose) -> Value:
    options, depth = op.options, op.x.shape[1] // op.options.groups
    transposed = functools.partial(
        g, "ConvTranspose", strides=options.stride, dilations=options.dilation, group=options.groups
    )
    if _is_long(depth):
        shape = (1, *op.weight.shape)
        parts = []
        for start, end in _pieces(depth, depth):
            weight = _channels(g, g.value(op.weight), shape, options.groups, start, end)
            x = _channels(g, g.value(op.x), op.x.shape, options.groups, start, end)
            parts.append(transposed(x, g.reshape(weight, (-1, *shape[2:]))))
        out = _total(g, parts)
    elif not dims_in(options) and all(map(operator.lt, options.padding_out, options.stride)):
        return transposed(*op.inputs, pads=pads(options.padding), output_padding=options.padding_out)
    else:
        out = transposed(op.x, op.weight)
    out = g.pad(out, ((0, 0), (0, 0), *((0, extra) for extra in options.padding_out)))
    for axis, (begin, _) in enumerate(options.padding, 2):
        end = begin + op.out.shape[axis]  # A Slice is clamped, so on import its size is a long expression.
        out = g("Gather", out, g.range(begin, end), axis=axis) if dims_in(begin) else g.slice(out, axis, begin, end)
    return _biased(g, out, op.bias, op.spatial)


@rule(ops.DeformConv2dOpIr)
def deform_conv(g: Emitter, op: ops.DeformConv2dOpIr) -> Value:
    options = op.options
    g.guard_nan(op.offset)
    dtype = DType.F64 if _is_long(math.prod(op.weight.shape[1:])) else op.x.dtype
    x, window = g.cast(op.x, dtype), Window.of_conv(op)
    x, window = with_padding(g, x, window) if dims_in(window.padding) else (x, window)
    rest = [tensor and g.cast(tensor, dtype) for tensor in (op.weight, op.offset, op.bias, op.mask)]
    return g(
        "DeformConv",
        x,
        *rest,
        **window_attributes(window),
        group=options.weight_groups,
        offset_group=options.offset_groups,
    )
