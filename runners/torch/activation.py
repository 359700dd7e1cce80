"""Activations."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

import ir
from runners.sums import LONG_SUM
from runners.torch.table import kernel, plain

kernel(ir.ReluOpIr, widen=False, in_place=True)(lambda op, x, out=None: functional.relu(x, inplace=out is x))
kernel(ir.SigmoidOpIr, in_place=True)(plain(torch.sigmoid))
kernel(ir.LogSigmoidOpIr)(plain(functional.logsigmoid))
kernel(ir.PreluOpIr)(plain(functional.prelu))
kernel(ir.SiluOpIr, in_place=True)(lambda op, x, out=None: functional.silu(x, inplace=out is x))


@kernel(ir.LeakyReluOpIr, in_place=True)
def leaky_relu(op: ir.LeakyReluOpIr, x: Tensor, out: Tensor | None = None) -> Tensor:
    return functional.leaky_relu(x, op.negative_slope, inplace=out is x)


@kernel(ir.HardSigmoidOpIr)
def hard_sigmoid(op: ir.HardSigmoidOpIr, x: Tensor) -> Tensor:
    if (op.alpha, op.beta) == (1 / 6, 0.5):
        return functional.hardsigmoid(x)
    return (x * op.alpha + op.beta).clamp(0, 1)


@kernel(ir.GeluOpIr, in_place=True)
def gelu(op: ir.GeluOpIr, x: Tensor, out: Tensor | None = None) -> Tensor:
    result: Tensor = (torch.ops.aten.gelu_ if out is x else functional.gelu)(x, approximate=op.approximate)
    return result


kernel(ir.SoftmaxOpIr)(lambda op, x: softmax(x, op.dim))
kernel(ir.LogSoftmaxOpIr)(lambda op, x: log_softmax(x, op.dim))


def is_long_softmax(shape: Sequence[int], dim: int) -> bool:
    """Whether PyTorch's softmax has too long a running sum. Along the last axis it keeps one in each of 8 lanes."""
    return shape[dim] > LONG_SUM * (8 if dim in (-1, len(shape) - 1) else 1)


def softmax(x: Tensor, dim: int) -> Tensor:
    out = x.softmax(dim)
    return out.div_(out.sum(dim, keepdim=True)) if is_long_softmax(x.shape, dim) else out


def log_softmax(x: Tensor, dim: int) -> Tensor:
    if not is_long_softmax(x.shape, dim):
        return x.log_softmax(dim)
    shifted = x - x.amax(dim, keepdim=True)
    return shifted.sub_(shifted.exp().sum(dim, keepdim=True).log_())
