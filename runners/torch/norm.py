"""Normalisations."""

import torch
from torch import Tensor

import ir
from runners.torch.arrays import OUR_DTYPES
from runners.torch.table import kernel


@kernel(ir.BatchNormOpIr)
def batch_norm(op: ir.BatchNormOpIr, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """PyTorch's kernel scales before it subtracts the mean, which cancels badly if the mean is large.

    CUDA's own does not, and only there is half precision left as it is. cuDNN's makes no such promise.
    """
    if OUR_DTYPES[x.dtype].is_half:
        return torch.native_batch_norm(x, gamma, beta, mean, variance, False, 0, op.epsilon)[0]
    shape = (-1,) + (1,) * (x.ndim - 2)
    scale = gamma / (variance + op.epsilon).sqrt()
    return torch.addcmul(beta.reshape(shape), x - mean.reshape(shape), scale.reshape(shape))


def _centred(rows: Tensor) -> Tensor:
    """The result is the same, but PyTorch's kernels lose precision if the mean is far larger than the spread."""
    return rows - rows.mean(-1, keepdim=True)


@kernel(ir.LayerNormOpIr)
def layer_norm(op: ir.LayerNormOpIr, x: Tensor, gamma: Tensor, beta: Tensor | None) -> Tensor:
    """A half-precision row's mean is never so large, next to its spread, that CUDA's sums in f32 lose the spread."""
    return torch.layer_norm(x if OUR_DTYPES[x.dtype].is_half else _centred(x), x.shape[-1:], gamma, beta, op.epsilon)


@kernel(ir.RmsNormOpIr)
def rms_norm(op: ir.RmsNormOpIr, x: Tensor, weight: Tensor | None) -> Tensor:
    return torch.rms_norm(x, op.normalized_shape, weight, op.eps)


@kernel(ir.GroupNormOpIr)
def group_norm(op: ir.GroupNormOpIr, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if not x.numel():
        return x
    centred = _centred(x.reshape(len(x), op.num_groups, -1)).reshape(x.shape)
    return torch.group_norm(centred, op.num_groups, x.new_ones(x.shape[1]) if weight is None else weight, bias, op.eps)
