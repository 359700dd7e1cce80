"""Ops that move elements. Tensors are immutable, so most kernels return views."""

import torch
from torch import Tensor

import ir
from ir.ops.shape import Reshaping
from runners.torch.arrays import DTYPES, rounded
from runners.torch.table import kernel


def _view_or_copy(view: Tensor) -> Tensor:
    """The view if it covers most of its storage, else a copy, so that it keeps no large tensor alive."""
    return view if 2 * view.nbytes >= view.untyped_storage().nbytes() else view.clone()


@kernel(Reshaping, widen=False)
def reshape(op: ir.ReshapeOpIr, x: Tensor) -> Tensor:
    return x.reshape(op.out.shape)


@kernel(ir.PermuteOpIr, widen=False)
def permute(op: ir.PermuteOpIr, x: Tensor) -> Tensor:
    return x.permute(op.dims)


@kernel(ir.TransposeOpIr, widen=False)
def transpose(op: ir.TransposeOpIr, x: Tensor) -> Tensor:
    return x.transpose(op.dim0, op.dim1)


@kernel(ir.ExpandOpIr, widen=False)
def expand(op: ir.ExpandOpIr, x: Tensor) -> Tensor:
    return x.expand(op.shape)


@kernel(ir.SliceOpIr, widen=False)
def take_slice(op: ir.SliceOpIr, x: Tensor) -> Tensor:
    indices = range(x.shape[op.dim])[op.start : op.end : op.step]
    if len(indices) < 2:
        return _view_or_copy(x.narrow(op.dim, indices[0] if indices else 0, len(indices)))
    return _view_or_copy(x[(slice(None),) * op.dim + (slice(indices[0], indices[-1] + 1, op.step),)])


@kernel(ir.ConcatOpIr, widen=False)
def concat(op: ir.ConcatOpIr, tensors: list[Tensor]) -> Tensor:
    return torch.cat(tensors, op.dim)


@kernel(ir.StackOpIr, widen=False)
def stack(op: ir.StackOpIr, tensors: list[Tensor]) -> Tensor:
    return torch.stack(tensors, op.dim)


@kernel(ir.SplitOpIr, widen=False)
def split(op: ir.SplitOpIr, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(_view_or_copy, x.split_with_sizes(op.sizes, op.dim)))


@kernel(ir.FlipOpIr, widen=False)
def flip(op: ir.FlipOpIr, x: Tensor) -> Tensor:
    return x.flip(op.dims)


@kernel(ir.PadOpIr, widen=False)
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


@kernel(ir.CastOpIr, widen=False)
def cast(op: ir.CastOpIr, x: Tensor) -> Tensor:
    return x.to(DTYPES[op.dtype])
