"""Between PyTorch's tensors and NumPy's arrays."""

import torch

from ir import DType
from ir.dtype import Array


def to_array(tensor: torch.Tensor) -> Array:
    """The values, which share the tensor's memory if that is on the CPU."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    return tensor.view(torch.int16).numpy().view(DType.BF16.numpy) if tensor.dtype is torch.bfloat16 else tensor.numpy()


def to_tensor(array: Array) -> torch.Tensor:
    """A tensor with a copy of the values."""
    if array.dtype == DType.BF16.numpy:
        return to_tensor(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array.copy())
