"""Sizes that depend on data."""

from torch import Tensor

import ir
from runners.torch.faults import fail_if
from runners.torch.table import kernel


@kernel(ir.AsSizeOpIr)
def as_size(op: ir.AsSizeOpIr, x: Tensor) -> Tensor:
    found = x.long().reshape(())
    fail_if(op, found != op.size, found, f"the data gives a size of {{value}}, but the op is for a size of {op.size}")
    return found.new_full((), op.size)
