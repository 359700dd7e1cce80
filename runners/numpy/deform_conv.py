"""Deformable convolution: patches are gathered from the four pixels around each sample, a block of windows at a time.

Arrays of samples are ``[batch, height, width, taps, offset groups, ...]``.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ir.dtype import Array
from ir.ops.deform_conv import DeformConv2dBackwardOpIr, DeformConv2dOpIr
from runners.numpy.blocks import SCRATCH_BYTES, Block, blocks, scratch
from runners.numpy.conv import add_bias, by_group, channel_sums
from runners.numpy.sums import as_accumulator, product
from runners.numpy.table import kernel
from runners.numpy.window import channels_first, channels_last

_Op: TypeAlias = DeformConv2dOpIr | DeformConv2dBackwardOpIr

_MAX_OFFSET = 2.0**63
_SLOPE = np.array([-1, 1], np.int8)


def _table(op: _Op, x: Array) -> Array:
    """``x`` with a row for each pixel and offset group, and a last row of zeros that stands for those outside."""
    width = x.shape[1] // op.options.offset_groups
    table = np.zeros((x.size // width + 1, width), x.dtype)
    table[:-1].reshape(channels_last(x).shape)[...] = channels_last(x)
    return table


def _by_sample(op: _Op, values: Array, each: int) -> Array:
    """A view of offsets or a mask, which have ``each`` numbers for a sample."""
    shape = (len(values), op.options.offset_groups, op.weight.shape[2] * op.weight.shape[3], each, *values.shape[2:])
    return values.reshape(shape).transpose(0, 4, 5, 2, 1, 3)


def _samples(op: _Op, offset: Array) -> Iterator[tuple[Block, Array, Array, Array]]:
    """Blocks of windows, with each sample's four rows of the table, and its two weights along y and along x."""
    options, (batch, channels, height, width) = op.options, op.x.shape
    offset, groups = _by_sample(op, offset, 2), options.offset_groups
    taps = np.indices(op.weight.shape[2:]).reshape(2, -1, 1)
    window_bytes = 4 * taps.shape[1] * (channels * offset.itemsize + 16 * groups)
    for block in blocks(offset.shape[:3], SCRATCH_BYTES // 4 // window_bytes):
        images, *windows = np.ix_(*[np.arange(size)[part] for size, part in zip(offset.shape, block, strict=False)])
        coords, weights = [], []
        for axis, size in enumerate((height, width)):
            shift = np.ascontiguousarray(offset[block][..., axis]).clip(-_MAX_OFFSET, _MAX_OFFSET)
            whole = np.floor(shift)
            start = windows[axis][..., None, None] * options.stride[axis] - options.padding[axis][0]
            low = start + taps[axis] * options.dilation[axis] + whole.astype(np.float64)
            low = np.fmin(np.fmax(low, -2), size).astype(np.intp)  # A NaN maps outside, and stays in the weights.
            coords.append([(coord, (coord >= 0) & (coord < size)) for coord in (low, low + 1)])
            weights.append(np.stack([1 - (shift - whole), shift - whole], -1))
        first = images[..., None, None] * (height * width * groups) + np.arange(groups)
        outside = batch * height * width * groups
        rows = [np.where(a & b, first + (y * width + x) * groups, outside) for y, a in coords[0] for x, b in coords[1]]
        yield block, np.stack(rows, -1), weights[0], weights[1]


def _corners(along_y: Array, along_x: Array) -> Array:
    return np.stack([along_y[..., y] * along_x[..., x] for y in (0, 1) for x in (0, 1)], -1)


def _gathered(table: Array, rows: Array) -> Array:
    return table.take(rows, 0, scratch((*rows.shape, table.shape[1]), table.dtype), "clip")


def _columns(op: _Op, values: Array, weights: Array) -> Array:
    """Blends the corners into patches: ``[weight groups, windows, taps * channels in a group]``."""
    groups, taps = op.options.weight_groups, values.shape[3]
    patches: Array = np.einsum("...k,...kc->...c", weights, values).reshape(-1, taps, groups, op.weight.shape[1])
    return patches.transpose(2, 0, 1, 3).reshape(groups, len(patches), -1)


def _matrices(op: _Op, weight: Array) -> Array:
    return channels_last(weight).reshape(op.options.weight_groups, len(weight) // op.options.weight_groups, -1)


@kernel(DeformConv2dOpIr)
def deform_conv2d(
    op: DeformConv2dOpIr, x: Array, offset: Array, weight: Array, mask: Array | None, bias: Array | None
) -> Array:
    table, matrices = _table(op, x), _matrices(op, weight).mT
    out = np.empty((len(x), *offset.shape[2:], len(weight)), x.dtype)
    for block, rows, along_y, along_x in _samples(op, offset):
        weights = _corners(along_y, along_x)
        if mask is not None:
            weights *= _by_sample(op, mask, 1)[block]
        product(_columns(op, _gathered(table, rows), weights), matrices, by_group(out[block], len(matrices)))
    add_bias(out, bias)
    return channels_first(out)


@kernel(DeformConv2dBackwardOpIr)
def deform_conv2d_backward(
    op: DeformConv2dBackwardOpIr,
    x: Array,
    offset: Array,
    weight: Array,
    mask: Array | None,
    bias: Array | None,
    output_grad: Array,
) -> tuple[Array | None, ...]:
    table, matrices = _table(op, x), _matrices(op, weight)
    table_grad, matrices_grad = as_accumulator(op, np.zeros_like(table)), np.zeros(matrices.shape, x.dtype)
    offset_grad, mask_grad = np.empty(offset.shape, x.dtype), None if mask is None else np.empty(mask.shape, x.dtype)
    groups, width = len(matrices), table.shape[1]
    for block, rows, along_y, along_x in _samples(op, offset):
        grad, values = by_group(channels_last(output_grad)[block], groups), _gathered(table, rows)
        sample_grad = product(grad, matrices).reshape(groups, -1, rows.shape[3], weight.shape[1])
        sample_grad = sample_grad.transpose(1, 2, 0, 3).reshape(*rows.shape[:-1], width)
        weights, weights_grad = _corners(along_y, along_x), np.einsum("...c,...kc->...k", sample_grad, values)
        if mask is not None and mask_grad is not None:
            _by_sample(op, mask_grad, 1)[block][..., 0] = np.einsum("...k,...k", weights, weights_grad)
            weights *= _by_sample(op, mask, 1)[block]
            weights_grad *= _by_sample(op, mask, 1)[block]
        for axis, slopes in enumerate([_corners(_SLOPE, along_x), _corners(along_y, _SLOPE)]):
            _by_sample(op, offset_grad, 2)[block][..., axis] = np.einsum("...k,...k", slopes, weights_grad)
        matrices_grad += product(grad.mT, _columns(op, values, weights))
        np.einsum("...k,...c->...kc", weights, sample_grad, out=values)
        indices = rows[..., None] * width + np.arange(width)
        np.add.at(table_grad.reshape(-1), indices.reshape(-1), np.asarray(values, table_grad.dtype).reshape(-1))
    x_grad = channels_first(table_grad[:-1].reshape(channels_last(x).shape)).astype(x.dtype, copy=False)
    weight_grad = channels_first(matrices_grad.reshape(channels_last(weight).shape))
    return x_grad, offset_grad, weight_grad, mask_grad, None if bias is None else channel_sums(output_grad)
