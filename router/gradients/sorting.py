"""Gradients of ops that choose elements along an axis."""

import ir
from ir.ops.sorting import RunningExtremum
from router import ops
from router.gradients.table import gradient_rule, zeros
from router.tensor import Tensor


@gradient_rule(ir.SortOpIr, ir.TopkOpIr, RunningExtremum)
def chosen(
    op: ir.SortOpIr | ir.TopkOpIr | RunningExtremum, grads: list[Tensor], outs: list[Tensor], x: Tensor
) -> Tensor:
    return ops.scatter_add(zeros(x), op.dim, outs[1], grads[0])
