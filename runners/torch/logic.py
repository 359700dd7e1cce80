"""Comparisons, logic and ``where``."""

from typing import Any

import torch
from torch import Tensor

import ir
from runners.kernels import KernelFunction
from runners.torch.arithmetic import binary
from runners.torch.arrays import as_tensor
from runners.torch.table import kernel, plain

_KERNELS: dict[type[ir.OpIr], KernelFunction] = {
    ir.EqualOpIr: binary(torch.eq),
    ir.NotEqualOpIr: binary(torch.ne),
    ir.LessOpIr: binary(torch.lt),
    ir.LessEqualOpIr: binary(torch.le),
    ir.GreaterOpIr: binary(torch.gt),
    ir.GreaterEqualOpIr: binary(torch.ge),
    ir.LogicalAndOpIr: binary(torch.logical_and),
    ir.LogicalOrOpIr: binary(torch.logical_or),
    ir.LogicalXorOpIr: binary(torch.logical_xor),
    ir.LogicalNotOpIr: plain(torch.logical_not),
    ir.IsnanOpIr: plain(torch.isnan),
    ir.IsinfOpIr: plain(torch.isinf),
}
for _op_class, _kernel in _KERNELS.items():
    kernel(_op_class)(_kernel)


@kernel(ir.WhereOpIr, widen=False)
def where(op: ir.WhereOpIr, condition: Tensor, lhs: Any, rhs: Any) -> Tensor:
    lhs, rhs = (as_tensor(side, op.out.dtype, condition.device) for side in (lhs, rhs))
    return torch.where(condition, lhs, rhs)
