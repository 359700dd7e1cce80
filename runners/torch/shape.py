"""Ops that move elements. Tensors are immutable, so most kernels return views."""

import torch
from torch import Tensor

import ir
from ir.ops.shape import Reshaping
from runners.torch.arrays import DTYPES, rounded
from runners.torch.table import kernel


def _view_or_copy(view: Tensor, is_brief: bool) -> Tensor:
    """A copy, if the view would keep a much larger tensor alive for long. A brief one does not outlive its replay."""
    return view if is_brief or 2 * view.nbytes >= view.untyped_storage().nbytes() else view.clone()


@kernel(Reshaping, widen=False, views=True)
def reshape(op: ir.ReshapeOpIr, x: Tensor) -> Tensor:
    return x.reshape(op.out.shape)


@kernel(ir.PermuteOpIr, widen=False, views=True)
def permute(op: ir.PermuteOpIr, x: Tensor) -> Tensor:
    return x.permute(op.dims)


@kernel(ir.TransposeOpIr, widen=False, views=True)
def transpose(op: ir.TransposeOpIr, x: Tensor) -> Tensor:
    return x.transpose(op.dim0, op.dim1)


@kernel(ir.ExpandOpIr, widen=False, views=True)
def expand(op: ir.ExpandOpIr, x: Tensor) -> Tensor:
    return x.expand(op.shape)


@kernel(ir.SliceOpIr, widen=False, views=True)
def take_slice(op: ir.SliceOpIr, x: Tensor, is_brief: bool = False) -> Tensor:
    indices = range(x.shape[op.dim])[op.start : op.end : op.step]
    if len(indices) < 2:
        return _view_or_copy(x.narrow(op.dim, indices[0] if indices else 0, len(indices)), is_brief)
    return _view_or_copy(x[(slice(None),) * op.dim + (slice(indices[0], indices[-1] + 1, op.step),)], is_brief)


@kernel(ir.ConcatOpIr, widen=False)
def concat(op: ir.ConcatOpIr, tensors: list[Tensor]) -> Tensor:
    return torch.cat(tensors, op.dim)


@kernel(ir.StackOpIr, widen=False)
def stack(op: ir.StackOpIr, tensors: list[Tensor]) -> Tensor:
    return torch.stack(tensors, op.dim)


@kernel(ir.SplitOpIr, widen=False, views=True)
def split(op: ir.SplitOpIr, x: Tensor, is_brief: bool = False) -> tuple[Tensor, ...]:
    return tuple(_view_or_copy(part, is_brief) for part in x.split_with_sizes(op.sizes, op.dim))


@kernel(ir.FlipOpIr, widen=False)
def flip(op: ir.FlipOpIr, x: Tensor) -> Tensor:
    return x.flip(op.dims)


@kernel(ir.PadOpIr, widen=False, views=True)
def pad(op: ir.PadOpIr, x: Tensor) -> Tensor:
    """PyTorch reflects and repeats only the last few axes, and its constant is a float."""
    if op.mode == "constant" or not op.out.size:
        out = x.new_full(op.out.shape, rounded(op.value.value, op.out.dtype))
        out[tuple(slice(begin, begin + size) for (begin, _), size in zip(op.padding, x.shape, strict=True))].copy_(x)
        return out
    for axis, ((begin, end), size) in enumerate(zip(op.padding, op.x.shape, strict=True)):
        if begin or end:
            indices, last = torch.arange(-begin, size + end, device=x.device), size - 1
            if op.mode == "reflect" and last:
                indices = last - (indices % (2 * last) - last).abs()
            x = x.index_select(axis, indices.clamp(0, last))
    return x


@kernel(ir.CastOpIr, widen=False, views=True)
def cast(op: ir.CastOpIr, x: Tensor) -> Tensor:
    return x.to(DTYPES[op.dtype])
