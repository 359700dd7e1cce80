"""Reductions over axes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

import ir
from ir.ops.reduction import Reduction
from runners.kernels import KernelFunction
from runners.torch.arrays import DTYPES
from runners.torch.table import kernel


def _lines(op: Reduction | ir.VarOpIr, x: Tensor) -> tuple[Tensor, int]:
    """``x`` with the op's axes merged, and that axis. To PyTorch, no axes means all, and many ops take just one."""
    if len(op.dim) == 1:
        return x, op.dim[0]
    count = math.prod(x.shape[axis] for axis in op.dim)
    return x.permute([*(axis for axis in range(x.ndim) if axis not in op.dim), *op.dim]).reshape(op.out.size, count), 1


def _reducing(function: Callable[[Tensor, int], Tensor]) -> KernelFunction:
    return lambda op, x: function(*_lines(op, x)).reshape(op.out.shape).to(DTYPES[op.out.dtype])


def _ordered(x: Tensor) -> Tensor:
    return x.to(torch.uint8) if x.dtype is torch.bool else x


_FUNCTIONS: dict[type[ir.OpIr], Callable[[Tensor, int], Tensor]] = {
    ir.SumOpIr: torch.sum,
    ir.ProdOpIr: torch.prod,
    ir.MeanOpIr: torch.mean,
    ir.MaxOpIr: torch.amax,
    ir.MinOpIr: torch.amin,
    ir.AnyOpIr: torch.any,
    ir.AllOpIr: torch.all,
    ir.ArgmaxOpIr: lambda x, dim: _ordered(x).argmax(dim),
    ir.ArgminOpIr: lambda x, dim: _ordered(x).argmin(dim),
}
for _op_class, _function in _FUNCTIONS.items():
    kernel(_op_class)(_reducing(_function))


@kernel(ir.VarOpIr)
def var(op: ir.VarOpIr, x: Tensor) -> Tensor:
    x, dim = _lines(op, x)
    if x.numel() and x.shape[dim] > op.correction:
        return x.var(dim, correction=op.correction).reshape(op.out.shape)
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim)  # PyTorch's own would warn.
    return (squares / max(x.shape[dim] - op.correction, 0)).reshape(op.out.shape)


@kernel(ir.CumsumOpIr)
def cumsum(op: ir.CumsumOpIr, x: Tensor) -> Tensor:
    return x.cumsum(op.dim)


@kernel(ir.TopkOpIr)
def topk(op: ir.TopkOpIr, x: Tensor) -> tuple[Tensor, Tensor]:
    """``torch.topk`` breaks ties in any order."""
    indices = _ordered(x).argsort(stable=True, dim=op.dim, descending=op.largest).narrow(op.dim, 0, op.k).clone()
    return x.gather(op.dim, indices), indices
