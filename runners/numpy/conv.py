"""Convolutions as matrix products over unfolded patches, a block of windows at a time."""

import math
from collections.abc import Iterator

import numpy as np

from ir.dtype import Array
from ir.ops.conv import Conv, ConvBackward, ConvBiasBackward, ConvWeightBackward, ConvXBackward
from ir.ops.window import Window
from ir.tensor import Shape
from runners.numpy.blocks import SCRATCH_BYTES, blocks, scratch
from runners.numpy.table import kernel
from runners.numpy.window import channels_first, channels_last, padded, patches, taps


def packed(weight: Array) -> Array:
    """``weight`` with its memory in the order in which the kernels read it."""
    return channels_first(np.ascontiguousarray(channels_last(weight)))


def _window(op: Conv | ConvBackward) -> Window:
    return Window(op.weight.shape[2:], op.options.stride, op.options.padding, op.options.dilation)


def _by_group(x: Array, groups: int) -> Array:
    """Channels-last ``x`` as ``[groups, cells, channels in a group]``."""
    return x.reshape(-1, groups, x.shape[-1] // groups).transpose(1, 0, 2)


def _unfolded(x: Array, window: Window, positions: Shape, groups: int) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Blocks of ``[batch, *positions]``, each with its patches as ``[groups, windows, taps * channels in a group]``."""
    view = patches(padded(channels_last(x), window), window, positions)
    view = np.moveaxis(view.reshape(*view.shape[:-1], groups, x.shape[1] // groups), -2, 0)
    width = math.prod(window.kernel) * x.shape[1]
    for block in blocks((x.shape[0], *positions), SCRATCH_BYTES // (width * x.itemsize)):
        part = view[:, *block]
        if not part.flags.c_contiguous:
            part, source = scratch(part.shape, x.dtype), part
            part[...] = source
        yield block, part.reshape(groups, -1, width // groups)


@kernel(Conv)
def conv(op: Conv, x: Array, weight: Array, bias: Array | None) -> Array:
    groups, (batch, channels, *positions) = op.options.groups, op.out.shape
    matrix = channels_last(weight).reshape(groups, channels // groups, -1).transpose(0, 2, 1)
    out = np.empty((batch, *positions, channels), x.dtype)
    for block, columns in _unfolded(x, _window(op), tuple(positions), groups):
        np.matmul(columns, matrix, out=_by_group(out[block], groups))
        if bias is not None:
            out[block] += bias
    return channels_first(out)


@kernel(ConvXBackward)
def conv_x_backward(op: ConvXBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    groups, grad = op.options.groups, np.ascontiguousarray(channels_last(output_grad))
    matrices = np.ascontiguousarray(np.moveaxis(weight, (0, 1), (-2, -1)))
    out = np.zeros(channels_last(x).shape, x.dtype)
    share = np.empty((*grad.shape[:-1], x.shape[1]), x.dtype)
    for tap, cells, windows in taps(_window(op), x.shape[2:], output_grad.shape[2:]):
        matrix = matrices[tap].reshape(groups, -1, weight.shape[1])
        np.matmul(_by_group(grad, groups), matrix, out=_by_group(share, groups))
        out[:, *cells] += share[:, *windows]
    return channels_first(out)


@kernel(ConvWeightBackward)
def conv_weight_backward(op: ConvWeightBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    groups, grad = op.options.groups, channels_last(output_grad)
    out = np.zeros(channels_last(weight).shape, x.dtype)
    matrix = out.reshape(groups, weight.shape[0] // groups, -1)
    for block, columns in _unfolded(x, _window(op), output_grad.shape[2:], groups):
        matrix += _by_group(grad[block], groups).transpose(0, 2, 1) @ columns
    return channels_first(out)


@kernel(ConvBiasBackward)
def conv_bias_backward(op: ConvBiasBackward, x: Array, bias: Array, output_grad: Array) -> Array:
    return np.asarray(output_grad.sum((0, *range(2, output_grad.ndim)), np.float64), bias.dtype)
