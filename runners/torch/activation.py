"""Activations."""

import torch
from torch import Tensor
from torch.nn import functional

import ir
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


@kernel(ir.SoftmaxOpIr)
def softmax(op: ir.SoftmaxOpIr, x: Tensor) -> Tensor:
    return x.softmax(op.dim)


@kernel(ir.LogSoftmaxOpIr)
def log_softmax(op: ir.LogSoftmaxOpIr, x: Tensor) -> Tensor:
    return x.log_softmax(op.dim)
