"""Questions about a tensor's memory layout."""

import math

import numpy as np
import torch

from router.importers.torch.symbols import hint
from runners.torch.arrays import to_numpy


def laid_out_like(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor with new memory and the same strides, which decide whether ops such as ``reshape`` make a copy."""
    offset = int(tensor.storage_offset())
    memory = tensor.new_empty(offset + extent(tensor))
    return memory.as_strided(tensor.shape, tensor.stride(), offset).detach()


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether the two share memory. Off the CPU, it compares only their address ranges."""
    ends = [one.data_ptr() + extent(one) * one.element_size() for one in (first, second)]
    if first.is_meta or max(first.data_ptr(), second.data_ptr()) >= min(ends):
        return False
    return not first.is_cpu or np.shares_memory(to_numpy(first), to_numpy(second))


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether some of its elements share an address, as after ``expand``. It calls no op, so it suits a traced one."""
    shape, strides = (list(map(hint, numbers)) for numbers in (tensor.shape, tensor.stride()))
    span, is_interleaved = 1, False
    for stride, size in sorted(zip(strides, shape, strict=True)):
        is_interleaved |= size > 1 and stride < span
        span += (size - 1) * stride
    if 0 in shape or not is_interleaved:
        return False
    reached = np.zeros(span, bool)
    np.lib.stride_tricks.as_strided(reached, shape, strides).fill(True)
    return int(np.count_nonzero(reached)) < math.prod(shape)


def extent(tensor: torch.Tensor) -> int:
    """The number of addresses from its first element to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return last + 1 if tensor.numel() else 0
