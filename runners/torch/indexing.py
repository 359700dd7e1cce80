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


def _source(op: ir.OpIr, x: Tensor, index: Tensor, src: Any) -> Tensor:
    if isinstance(src, Tensor):
        return src
    return as_tensor(src, op.outputs[0].dtype.compute, x.device).to(x.dtype).expand(index.shape)


@kernel(ir.ScatterAddOpIr, running_sum=True)
def scatter_add(op: ir.ScatterAddOpIr, x: Tensor, index: Tensor, src: Any) -> Tensor:
    return x.scatter_add(op.dim, in_range(op, index, x.shape[op.dim]), _source(op, x, index, src))


@kernel(ir.ScatterReduceOpIr)
def scatter_reduce(op: ir.ScatterReduceOpIr, x: Tensor, index: Tensor, src: Any) -> Tensor:
    """CUDA has no kernel for bools."""
    index, src = in_range(op, index, x.shape[op.dim]), _source(op, x, index, src)
    dtype = torch.int32 if x.dtype is torch.bool else x.dtype
    how = {"min": "amin", "max": "amax"}.get(op.reduce, op.reduce)
    return x.to(dtype).scatter_reduce(op.dim, index, src.to(dtype), how).to(x.dtype)


@kernel(ir.ScatterOpIr, widen=False, in_place=True)
def scatter(op: ir.ScatterOpIr, x: Tensor, index: Tensor, src: Any, out: Tensor | None = None) -> Tensor:
    shape, size, src = index.shape, x.shape[op.dim], _source(op, x, index, src)
    # Without the copies that a broadcast stands for, the table below is one line of ``x``, not all of it.
    index = index[
        tuple(slice(None) if stride or axis == op.dim else slice(1) for axis, stride in enumerate(index.stride()))
    ]
    index = in_range(op, index, size)
    # A GPU writes repeated indices in any order, so each of them is given the value of the last.
    order = torch.ones_like(index, dtype=torch.int32).cumsum(op.dim, dtype=torch.int32) - 1
    table = order.new_zeros((*index.shape[: op.dim], size, *index.shape[op.dim + 1 :]))
    last = table.scatter_reduce_(op.dim, index, order, "amax").gather(op.dim, index)
    write = x.scatter_ if out is x else x.scatter
    return write(op.dim, index.expand(shape), src.gather(op.dim, last.long().expand(shape)))


@kernel(ir.DynamicSliceOpIr, widen=False)
def dynamic_slice(op: ir.DynamicSliceOpIr, x: Tensor, start: Tensor) -> Tensor:
    return x.index_select(op.dim, _range_at(op, start, op.length, x.shape[op.dim]))


@kernel(ir.DynamicUpdateSliceOpIr, widen=False, in_place=True)
def dynamic_update_slice(
    op: ir.DynamicUpdateSliceOpIr, x: Tensor, update: Tensor, start: Tensor, out: Tensor | None = None
) -> Tensor:
    write = x.index_copy_ if out is x and update is not x else x.index_copy
    return write(op.dim, _range_at(op, start, update.shape[op.dim], x.shape[op.dim]), update)
