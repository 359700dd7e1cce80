"""Ops that move elements. Tensors are immutable, so most kernels return views."""

from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from ir.ops.shape import Reshaping
from runners.numpy.table import kernel


def part_of(x: Array, dim: int, part: slice) -> Array:
    """A slice: a view if it covers most of its base, else a copy, so that it keeps no large array alive."""
    view = x[(slice(None),) * dim + (part,)]
    return view if 2 * view.nbytes >= getattr(view.base, "nbytes", x.nbytes) else view.copy("K")


@kernel(Reshaping, moves=True)
def reshape(op: ir.ReshapeOpIr, x: Array) -> Array:
    return x.reshape(op.out.shape)


@kernel(ir.PermuteOpIr, moves=True)
def permute(op: ir.PermuteOpIr, x: Array) -> Array:
    return x.transpose(op.dims)


@kernel(ir.TransposeOpIr, moves=True)
def transpose(op: ir.TransposeOpIr, x: Array) -> Array:
    return x.swapaxes(op.dim0, op.dim1)


@kernel(ir.ExpandOpIr, moves=True)
def expand(op: ir.ExpandOpIr, x: Array) -> Array:
    return np.broadcast_to(x, op.shape)


@kernel(ir.SliceOpIr, moves=True)
def take_slice(op: ir.SliceOpIr, x: Array) -> Array:
    return part_of(x, op.dim, slice(op.start, op.end, op.step))


@kernel(ir.ConcatOpIr, moves=True)
def concat(op: ir.ConcatOpIr, tensors: list[Array]) -> Array:
    return np.concatenate(tensors, op.dim)


@kernel(ir.StackOpIr, moves=True)
def stack(op: ir.StackOpIr, tensors: list[Array]) -> Array:
    return np.stack(tensors, op.dim)


@kernel(ir.SplitOpIr, moves=True)
def split(op: ir.SplitOpIr, x: Array) -> tuple[Array, ...]:
    ends = np.cumsum(op.sizes).tolist()
    return tuple(part_of(x, op.dim, slice(end - size, end)) for size, end in zip(op.sizes, ends, strict=True))


@kernel(ir.UnfoldOpIr, moves=True)
def unfold(op: ir.UnfoldOpIr, x: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(x, op.size, op.dim)
    return windows[(slice(None),) * op.dim + (slice(None, None, op.step),)].copy()


@kernel(ir.FlipOpIr, moves=True)
def flip(op: ir.FlipOpIr, x: Array) -> Array:
    return np.flip(x, op.dims) if op.dims else x


@kernel(ir.PadOpIr, moves=True)
def pad(op: ir.PadOpIr, x: Array) -> Array:
    if op.mode != "constant":
        mode: Any = op.mode
        return np.pad(x, op.padding, mode) if op.out.size and x.ndim else x.reshape(op.out.shape)
    out = np.full_like(x, op.value.value, shape=op.out.shape)
    out[tuple(slice(begin, begin + size) for (begin, _), size in zip(op.padding, x.shape, strict=True))] = x
    return out


@kernel(ir.CastOpIr, moves=True)
def cast(op: ir.CastOpIr, x: Array) -> Array:
    if op.x.dtype.is_half and op.dtype is not op.x.dtype:
        x = x.astype(np.float32)
    return x.astype(op.dtype.numpy, copy=False)
