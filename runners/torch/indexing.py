"""Ops that take their indices from a tensor."""

from typing import Any

import torch
from torch import Tensor

import ir
from runners.torch.arrays import as_tensor
from runners.torch.faults import in_range
from runners.torch.table import kernel


def _range_at(op: ir.OpIr, start: Tensor, length: int, size: int) -> Tensor:
    reason = f"start {{value}} is out of range for {length} elements in a size of {size}"
    return in_range(op, start.reshape(1), size - length + 1, reason) + torch.arange(length, device=start.device)


@kernel(ir.IndexSelectOpIr, widen=False)
def index_select(op: ir.IndexSelectOpIr, x: Tensor, index: Tensor) -> Tensor:
    return x.index_select(op.dim, in_range(op, index, x.shape[op.dim]).reshape(-1))


@kernel(ir.GatherOpIr, widen=False)
def gather(op: ir.GatherOpIr, x: Tensor, index: Tensor) -> Tensor:
    return x.gather(op.dim, in_range(op, index, x.shape[op.dim]))


@kernel(ir.ScatterOpIr, ir.ScatterAddOpIr, running_sum=True)
def scatter(op: ir.ScatterOpIr | ir.ScatterAddOpIr, x: Tensor, index: Tensor, src: Any) -> Tensor:
    index = in_range(op, index, x.shape[op.dim])
    if not isinstance(src, Tensor):
        src = as_tensor(src, op.out.dtype.compute, x.device).to(x.dtype).expand(index.shape)
    if isinstance(op, ir.ScatterAddOpIr):
        return x.scatter_add(op.dim, index, src)
    # A GPU writes repeated indices in any order, so each of them is given the value of the last.
    order = torch.ones_like(index, dtype=torch.int32).cumsum(op.dim, dtype=torch.int32) - 1
    last = order.new_zeros(x.shape).scatter_reduce_(op.dim, index, order, "amax").gather(op.dim, index)
    return x.scatter(op.dim, index, src.gather(op.dim, last.long()))


@kernel(ir.DynamicSliceOpIr, widen=False)
def dynamic_slice(op: ir.DynamicSliceOpIr, x: Tensor, start: Tensor) -> Tensor:
    return x.index_select(op.dim, _range_at(op, start, op.length, x.shape[op.dim]))


@kernel(ir.DynamicUpdateSliceOpIr, widen=False, in_place=True)
def dynamic_update_slice(
    op: ir.DynamicUpdateSliceOpIr, x: Tensor, update: Tensor, start: Tensor, out: Tensor | None = None
) -> Tensor:
    write = x.index_copy_ if out is x and update is not x else x.index_copy
    return write(op.dim, _range_at(op, start, update.shape[op.dim], x.shape[op.dim]), update)
