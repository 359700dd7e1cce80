"""Matrix products."""

import torch
from torch import Tensor

import ir
from runners.torch.table import kernel, plain

kernel(ir.MatmulOpIr, exact_on_cuda=True)(lambda op, lhs, rhs: lhs @ rhs if op.out.dtype.is_float else _whole(lhs, rhs))


def _whole(lhs: Tensor, rhs: Tensor) -> Tensor:
    """GPUs have no kernel for a product of integers."""
    if lhs.is_cpu:
        return lhs @ rhs
    if rhs.ndim == 1:
        return (lhs * rhs).sum(-1, dtype=lhs.dtype)
    return (lhs.unsqueeze(-1) * (rhs if lhs.ndim == 1 else rhs.unsqueeze(-3))).sum(-2, dtype=lhs.dtype)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


@kernel(ir.LinearOpIr, exact_on_cuda=True)
def linear(op: ir.LinearOpIr, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight if bias is None else torch.addmm(bias, _rows(x), weight).reshape(op.out.shape)


kernel(ir.LinearXBackwardOpIr, exact_on_cuda=True)(plain(lambda weight, output_grad: output_grad @ weight.T))
kernel(ir.LinearWeightBackwardOpIr, exact_on_cuda=True)(plain(lambda x, output_grad: _rows(x).T @ _rows(output_grad)))
kernel(ir.LinearBiasBackwardOpIr)(plain(lambda output_grad: _rows(output_grad).sum(0)))
