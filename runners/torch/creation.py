"""Ops that make a tensor from numbers, or from another one's shape."""

import torch
from torch import Tensor

import ir
from ir.ops.creation import FilledLike
from runners.torch.arrays import DTYPES, rounded
from runners.torch.device import DEVICE
from runners.torch.table import kernel


@kernel(ir.FullOpIr, widen=False)
def full(op: ir.FullOpIr) -> Tensor:
    return torch.full(op.shape, rounded(op.value.value, op.dtype), dtype=DTYPES[op.dtype], device=DEVICE.get())


@kernel(ir.ArangeOpIr, widen=False)
def arange(op: ir.ArangeOpIr) -> Tensor:
    steps = torch.arange(op.out.size, device=DEVICE.get())
    if isinstance(op.start + op.step, float):
        steps = steps.to(torch.float32 if steps.is_mps else torch.float64)
    return (steps * op.step + op.start).to(DTYPES[op.dtype])


@kernel(ir.FullLikeOpIr, FilledLike, widen=False)
def full_like(op: ir.FullLikeOpIr | FilledLike, x: Tensor) -> Tensor:
    return torch.full_like(x, rounded(op.fill_value.value, op.dtype), dtype=DTYPES[op.dtype])
