"""Deformable convolution: patches are gathered from the four pixels around each sample.

Tensors of samples are ``[batch, offset groups, channels in a group or 1, kh, kw, oh, ow]``.
"""

import itertools
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ir.ops.deform_conv import DeformConv2dBackwardOpIr, DeformConv2dOpIr
from runners.torch.sums import product
from runners.torch.table import kernel

_Op: TypeAlias = DeformConv2dOpIr | DeformConv2dBackwardOpIr

_MAX_OFFSET = 2.0**40


def _neighbours(op: _Op, shift: Tensor, axis: int) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the pixels on both sides of each sample, with their weights."""
    taps, windows = (torch.arange(shift.shape[first + axis], device=shift.device) for first in (3, 5))
    starts = taps[:, None] * op.options.dilation[axis] + windows * op.options.stride[axis] - op.options.padding[axis][0]
    shift = shift.clamp(-_MAX_OFFSET, _MAX_OFFSET)
    whole = shift.detach().floor()
    low = whole.nan_to_num(_MAX_OFFSET).long() + (starts[:, None, :] if axis else starts[:, None, :, None])
    return [(low, 1 - (shift - whole)), (low + 1, shift - whole)]


@kernel(DeformConv2dOpIr)
def deform_conv2d(
    op: _Op, x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    (batch, channels, height, width), groups = x.shape, op.options.offset_groups
    lead, sizes = (batch, groups, 1, *weight.shape[2:]), offset.shape[2:]
    along = [_neighbours(op, shift, axis) for axis, shift in enumerate(offset.reshape(*lead, 2, *sizes).unbind(5))]
    planes = x.reshape(batch, groups, channels // groups, height * width)
    patches = x.new_zeros(())
    for (row, row_weight), (column, column_weight) in itertools.product(*along):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        indices = ((row * width + column) * inside).flatten(3).expand(*planes.shape[:3], -1)
        values = planes.gather(3, indices).reshape(*planes.shape[:3], *inside.shape[3:])
        patches = patches + torch.where(inside, values, 0) * (row_weight * column_weight)
    if mask is not None:
        patches = patches * mask.reshape(*lead, *sizes)
    matrices = weight.reshape(op.options.weight_groups, -1, weight.shape[1:].numel())
    out = product(matrices, patches.reshape(batch, len(matrices), matrices.shape[2], sizes.numel()))
    out = out.reshape(batch, len(weight), *sizes)
    return out if bias is None else out + bias[:, None, None]


@kernel(DeformConv2dBackwardOpIr, running_sum=True)
def deform_conv2d_backward(op: DeformConv2dBackwardOpIr, *tensors: Any) -> tuple[Tensor, ...]:
    with torch.inference_mode(False), torch.enable_grad():
        *inputs, output_grad = (None if tensor is None else tensor.clone() for tensor in tensors)
        leaves = [tensor.requires_grad_() for tensor in inputs if tensor is not None]
        arguments: list[Any] = inputs
        return torch.autograd.grad(deform_conv2d(op, *arguments), leaves, output_grad)
