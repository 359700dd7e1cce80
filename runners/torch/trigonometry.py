"""Circular and hyperbolic functions, and their inverses."""

import torch
from torch import Tensor

import ir
from runners.kernels import KernelFunction
from runners.torch.arithmetic import binary
from runners.torch.table import kernel, plain

_KERNELS: dict[type[ir.OpIr], KernelFunction] = {
    ir.TanOpIr: plain(torch.tan),
    ir.AsinOpIr: plain(torch.asin),
    ir.AcosOpIr: plain(torch.acos),
    ir.AtanOpIr: plain(torch.atan),
    ir.AsinhOpIr: plain(torch.asinh),
    ir.AcoshOpIr: plain(torch.acosh),
    ir.AtanhOpIr: plain(torch.atanh),
    ir.Atan2OpIr: binary(torch.atan2),
    ir.HypotOpIr: binary(torch.hypot),
}
for _op_class, _kernel in _KERNELS.items():
    kernel(_op_class, in_place=True)(_kernel)


@kernel(ir.SinhOpIr, ir.CoshOpIr)
def sinh_or_cosh(op: ir.OpIr, x: Tensor) -> Tensor:
    """By half the argument. PyTorch's own overflow where ``exp`` does, which is before their results do."""
    cosh = 2 * (x * 0.5).cosh().square() - 1
    return cosh if isinstance(op, ir.CoshOpIr) else x.tanh() * cosh
