"""Activations."""

import torch
from torch import Tensor
from torch.nn import functional

import ir
from runners.sums import LONG_SUM
from runners.torch.table import kernel, plain

kernel(ir.ReluOpIr, widen=False)(plain(torch.relu))
kernel(ir.SigmoidOpIr)(plain(torch.sigmoid))
kernel(ir.SiluOpIr)(plain(functional.silu))


@kernel(ir.LeakyReluOpIr)
def leaky_relu(op: ir.LeakyReluOpIr, x: Tensor) -> Tensor:
    return functional.leaky_relu(x, op.negative_slope)


@kernel(ir.GeluOpIr)
def gelu(op: ir.GeluOpIr, x: Tensor) -> Tensor:
    return functional.gelu(x, approximate=op.approximate)


kernel(ir.SoftmaxOpIr)(lambda op, x: softmax(x, op.dim))
kernel(ir.LogSoftmaxOpIr)(lambda op, x: log_softmax(x, op.dim))


def _is_long_softmax(x: Tensor, dim: int) -> bool:
    """Whether PyTorch's softmax has too long a running sum. Along the last axis it keeps one in each of 8 lanes."""
    return x.shape[dim] > LONG_SUM * (8 if dim % x.ndim == x.ndim - 1 else 1)


def softmax(x: Tensor, dim: int) -> Tensor:
    out = x.softmax(dim)
    return out.div_(out.sum(dim, keepdim=True)) if _is_long_softmax(x, dim) else out


def log_softmax(x: Tensor, dim: int) -> Tensor:
    if not _is_long_softmax(x, dim):
        return x.log_softmax(dim)
    shifted = x - x.amax(dim, keepdim=True)
    return shifted.sub_(shifted.exp().sum(dim, keepdim=True).log_())
