"""Converts NumPy arrays and numbers to PyTorch tensors, and back."""

import types
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ir import DType
from ir.dtype import Array

DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.numpy.name) for dtype in DType}
OUR_DTYPES = {theirs: ours for ours, theirs in DTYPES.items()}


def from_numpy(array: Array) -> Tensor:
    """A CPU tensor over the same memory, unless PyTorch cannot describe its layout."""
    if array.dtype == DType.BF16.numpy:
        return from_numpy(array.view(np.int16)).view(torch.bfloat16)
    if not (array.size and array.flags.aligned) or any(step < 0 or step % array.itemsize for step in array.strides):
        array = array.copy()
    elif not array.flags.writeable:  # PyTorch has no read-only tensors, and would warn. No kernel writes to an input.
        interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
        array = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def to_device(array: Array, device: torch.device) -> Tensor:
    """CUDA stages pageable memory before the call returns, so there the copy need not wait for queued work."""
    return from_numpy(array).to(device, non_blocking=device.type == "cuda")


def to_numpy(tensor: Tensor) -> Array:
    """The values, which share the tensor's memory if that is on the CPU."""
    if tensor.dtype is torch.bfloat16:
        return to_numpy(tensor.resolve_neg().view(torch.int16)).view(DType.BF16.numpy)
    return tensor.numpy(force=True)


def rounded(number: Any, dtype: DType) -> Any:
    """The nearest number in ``dtype``. PyTorch refuses one that overflows to infinity."""
    return np.asarray(number, dtype.numpy).item()


def as_tensor(operand: Any, dtype: DType, device: torch.device) -> Tensor:
    """A tensor as it is, or a number as a tensor that the device fills in, with no copy from the host."""
    if isinstance(operand, Tensor):
        return operand
    return torch.full((), rounded(operand, dtype), dtype=DTYPES[dtype], device=device)
