"""Matrix products."""

import torch
from torch import Tensor

import ir
from runners.sums import LONG_PRODUCT
from runners.torch.sums import product
from runners.torch.table import kernel, plain


@kernel(ir.MatmulOpIr)
def matmul(op: ir.MatmulOpIr, lhs: Tensor, rhs: Tensor) -> Tensor:
    return product(lhs, rhs) if op.out.dtype.is_float else _integer_product(lhs, rhs)


def _integer_product(lhs: Tensor, rhs: Tensor) -> Tensor:
    """GPUs have no kernel for a product of integers."""
    if lhs.is_cpu:
        return (lhs.long() @ rhs.long()).to(lhs.dtype)  # Inductor may sum in i64, whatever the operands are.
    if rhs.ndim == 1:
        return (lhs * rhs).sum(-1, dtype=lhs.dtype)
    return (lhs.unsqueeze(-1) * (rhs if lhs.ndim == 1 else rhs.unsqueeze(-3))).sum(-2, dtype=lhs.dtype)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


@kernel(ir.LinearOpIr)
def linear(op: ir.LinearOpIr, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return product(x, weight)
    if len(weight) > LONG_PRODUCT and x.dtype is torch.float32:
        return product(x, weight).add_(bias)
    return torch.addmm(bias, _rows(x), weight).reshape(op.out.shape)


kernel(ir.LinearXBackwardOpIr)(plain(lambda weight, output_grad: product(output_grad, weight.T)))
kernel(ir.LinearWeightBackwardOpIr)(plain(lambda x, grad: product(_rows(x).T, _rows(grad))))
kernel(ir.LinearBiasBackwardOpIr)(plain(lambda output_grad: _rows(output_grad).sum(0)))
