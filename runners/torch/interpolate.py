"""Interpolation. PyTorch computes positions in floats, so its kernels are used only where that is accurate."""

from typing import TypeAlias

import torch
from torch import Tensor

from ir.ops.interpolate import InterpolateBackwardOpIr, InterpolateOpIr
from ir.ops.resampling import interpolation_taps
from runners.torch.arrays import to_device
from runners.torch.table import kernel

_Op: TypeAlias = InterpolateOpIr | InterpolateBackwardOpIr

_MAX_LENGTH = 256
"""On a longer axis, an f32 position can be off by so much that the result is out of tolerance."""


def needs_taps(op: _Op) -> bool:
    """Whether the op's taps are computed on the host."""
    sizes, mode = op.x.shape[2:], op.options.mode
    unchanged = any(size == count for size, count in zip(sizes, op.output_size, strict=True))
    return not mode.startswith("nearest") and (mode == "lanczos3" or max(sizes) > _MAX_LENGTH or unchanged)


def _resampled(op: _Op, x: Tensor, *, backward: bool) -> Tensor:
    for axis, size, count in zip((2, 3), op.x.shape[2:], op.output_size, strict=True):
        if size == count:
            continue
        shape = (*x.shape[:axis], size if backward else count, *x.shape[axis + 1 :])
        if needs_taps(op):
            taps = interpolation_taps(size, count, op.options)
            targets, sources, weights = taps.transposed() if backward else taps
            weights = weights.astype(op.x.dtype.compute.numpy).reshape((-1,) + (1,) * (3 - axis))
            terms = x.index_select(axis, to_device(sources, x.device)) * to_device(weights, x.device)
            x = x.new_zeros(shape).index_add_(axis, to_device(targets, x.device), terms)
        else:
            index = (2 * torch.arange(count, device=x.device) + int(op.options.mode != "nearest")) * size // (2 * count)
            x = x.new_zeros(shape).index_add_(axis, index, x) if backward else x.index_select(axis, index)
    return x


def _is_native(op: _Op) -> bool:
    return bool(op.x.size) and not (op.options.mode.startswith("nearest") or needs_taps(op))


@kernel(InterpolateOpIr, views=True)
def interpolate(op: InterpolateOpIr, x: Tensor) -> Tensor:
    if not _is_native(op):
        return _resampled(op, x, backward=False)
    out: Tensor = getattr(torch.ops.aten, f"upsample_{op.options.mode}2d")(x, op.output_size, op.options.align_corners)
    return out


@kernel(InterpolateBackwardOpIr, views=True, running_sum=True)
def interpolate_backward(op: InterpolateBackwardOpIr, x: Tensor, output_grad: Tensor) -> Tensor:
    if not _is_native(op):
        return _resampled(op, output_grad, backward=True)
    backward = getattr(torch.ops.aten, f"upsample_{op.options.mode}2d_backward")
    out: Tensor = backward(output_grad, op.output_size, x.shape, op.options.align_corners)
    return out
