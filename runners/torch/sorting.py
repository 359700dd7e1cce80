"""The running products and extremes along an axis."""

from torch import Tensor

import ir
from ir.ops.sorting import RunningExtremum
from runners.torch.table import kernel


@kernel(ir.CumprodOpIr)
def cumprod(op: ir.CumprodOpIr, x: Tensor) -> Tensor:
    return x.cumprod(op.dim)


@kernel(RunningExtremum)
def running_extremum(op: RunningExtremum, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.cummax(op.dim) if isinstance(op, ir.CummaxOpIr) else x.cummin(op.dim))
