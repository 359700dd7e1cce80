"""Pools. PyTorch's take symmetric padding of up to half a kernel; any other is added to the input first."""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional

from ir.ops import pool
from ir.ops.window import Window
from ir.options import AvgPoolOptions
from ir.tensor import Shape
from runners.torch.arrays import DTYPES
from runners.torch.faults import in_range, is_deferring
from runners.torch.table import kernel
from runners.torch.window import cropped, padded


def _planes(x: Tensor) -> Tensor:
    """A signal as an image of one row."""
    return x.unsqueeze(2) if x.ndim == 3 else x


def _pair(sizes: Shape) -> Shape:
    return (1, *sizes)[-2:]


def _starts(window: Window, axis: int, count: int, device: torch.device) -> Tensor:
    """Where each window begins in the unpadded input, shaped to broadcast against the output."""
    starts = torch.arange(count, device=device) * window.stride[axis] - window.padding[axis][0]
    return starts.reshape((-1,) + (1,) * (len(window.kernel) - 1 - axis))


@kernel(pool.MaxPool)
def max_pool(op: pool.MaxPool, x: Tensor) -> Tensor:
    if not x.numel():
        return x.new_empty(op.out.shape)
    window = pool.window_of(op.options)
    even = [begin for begin, _ in window.padding]
    ceil_mode = op.options.ceil_mode
    if any(begin != end or 2 * begin > size for (begin, end), size in zip(window.padding, window.kernel, strict=True)):
        x, even, ceil_mode = padded(x, window.padding_read(op.x.shape[2:], op.out.shape[2:]), -math.inf), [0, 0], False
    geometry = _pair(window.kernel), _pair(window.stride), [0, *even][-2:], _pair(window.dilation)
    return torch.max_pool2d(_planes(x), *geometry, ceil_mode).reshape(op.out.shape)


@kernel(pool.MaxPoolWithIndices)
def max_pool_with_indices(op: pool.MaxPoolWithIndices, x: Tensor) -> tuple[Tensor, Tensor]:
    dtype = DTYPES[op.indices.dtype]
    if not x.numel():
        return x.new_empty(op.out.shape), x.new_empty(op.out.shape, dtype=dtype)
    window, sizes, positions = pool.window_of(op.options), op.x.shape[2:], op.out.shape[2:]
    x = padded(x, window.padding_read(sizes, positions), -math.inf)
    geometry = _pair(window.kernel), _pair(window.stride), 0, _pair(window.dilation)
    out, found = (part.reshape(op.out.shape) for part in torch.ops.aten.max_pool2d_with_indices(_planes(x), *geometry))
    if is_deferring() or out.isnan().any():  # Of several NaNs, PyTorch takes the last.
        first_nans = torch.ops.aten.max_pool2d_with_indices(_planes(x).isnan().to(x.dtype), *geometry)[1]
        found = torch.where(out.isnan(), first_nans.reshape(found.shape), found)
    coords = [found // x.shape[-1], found % x.shape[-1]][-op.spatial :]
    indices, tied = torch.zeros_like(found), out == -math.inf  # Padding ties there, and must not be chosen.
    for axis, coord in enumerate(coords):
        starts = _starts(window, axis, positions[axis], x.device)
        first = torch.where(starts < 0, starts % window.dilation[axis], starts)
        indices = indices * sizes[axis] + torch.where(tied, first, coord - window.padding[axis][0])
    return out, indices.to(dtype)


@kernel(pool.MaxPoolWithIndicesBackward, running_sum=True)
def max_pool_backward(op: pool.MaxPoolWithIndicesBackward, x: Tensor, output_grad: Tensor, indices: Tensor) -> Tensor:
    """PyTorch's kernel for CUDA would skip an index that is outside its window."""
    plane = x.shape[2:].numel()
    out = x.new_zeros((*x.shape[:2], plane))
    return out.scatter_add_(2, in_range(op, indices, plane).flatten(2), output_grad.flatten(2)).reshape(x.shape)


def _divisors(options: AvgPoolOptions, sizes: Shape, positions: Shape, device: torch.device) -> Tensor:
    """How many elements count in each window."""
    window, lengths = pool.window_of(options), []
    for axis, (size, (begin, end)) in enumerate(zip(sizes, window.padding, strict=True)):
        starts = _starts(window, axis, positions[axis], device)
        low, high = (-begin, size + end) if options.count_include_pad else (0, size)
        lengths.append((starts + window.kernel[axis]).clamp(max=high) - starts.clamp(min=low))
    return functools.reduce(torch.mul, lengths)


def has_whole_windows(op: pool.AvgPool) -> bool:
    return not (op.options.ceil_mode or any(map(any, op.options.padding)))


@kernel(pool.AvgPool, running_sum=True)
def avg_pool(op: pool.AvgPool, x: Tensor) -> Tensor:
    if not x.numel():
        return x.new_empty(op.out.shape)
    window, sizes, positions = pool.window_of(op.options), op.x.shape[2:], op.out.shape[2:]
    if has_whole_windows(op):
        return functional.avg_pool2d(_planes(x), _pair(window.kernel), _pair(window.stride)).reshape(op.out.shape)
    x = _planes(padded(x, window.padding_read(sizes, positions)))
    sums = functional.avg_pool2d(x, _pair(window.kernel), _pair(window.stride), divisor_override=1)
    return sums.reshape(op.out.shape) / _divisors(op.options, sizes, positions, x.device)


@kernel(pool.AvgPoolBackward, running_sum=True)
def avg_pool_backward(op: pool.AvgPoolBackward, x: Tensor, output_grad: Tensor) -> Tensor:
    if not x.numel():
        return x
    window, sizes, positions = pool.window_of(op.options), op.x.shape[2:], op.output_grad.shape[2:]
    margins = window.padding_read(sizes, positions)
    x, shares = padded(x, margins), output_grad / _divisors(op.options, sizes, positions, x.device)
    geometry = _pair(window.kernel), _pair(window.stride), 0, False, True, 1
    return cropped(torch.ops.aten.avg_pool2d_backward(_planes(shares), _planes(x), *geometry).reshape(x.shape), margins)


@kernel(pool.AdaptiveAvgPool, running_sum=True)
def adaptive_avg_pool(op: pool.AdaptiveAvgPool, x: Tensor) -> Tensor:
    if not x.numel():
        return x.new_empty(op.out.shape)
    out: Tensor = getattr(functional, f"adaptive_avg_pool{op.spatial}d")(x, op.output_size)
    return out


@kernel(pool.AdaptiveAvgPoolBackward, running_sum=True)
def adaptive_avg_pool_backward(op: pool.AdaptiveAvgPoolBackward, x: Tensor, output_grad: Tensor) -> Tensor:
    if not x.numel():
        return x
    backward = getattr(torch.ops.aten, f"_adaptive_avg_pool{max(op.spatial, 2)}d_backward")
    out: Tensor = backward(_planes(output_grad).contiguous(), _planes(x).contiguous())
    return out.reshape(x.shape)
