"""Takes a program's tensors that are on a device, and gives it ours, without passing through the host."""

import contextlib
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from ir import DType
from ir.dtype import Array
from ir.tensor import Shape
from runners.device_array import AnyArray
from runners.torch.arrays import DTYPES, OUR_DTYPES, from_numpy, to_numpy
from runners.torch.streams import from_caller, own_stream, to_caller

DEVICE_TYPES = ("cuda", "mps")
_DLPACK_CUDA = 2


@attrs.frozen(eq=False)
class DeviceTensor:
    """A ``DeviceArray``, ready for use on the runner's stream."""

    tensor: Tensor

    @classmethod
    def copy_of(cls, tensor: Tensor, dtype: DType) -> "DeviceTensor":
        return cls(from_caller(tensor.to(DTYPES[dtype], copy=True)))

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return OUR_DTYPES[self.tensor.dtype].numpy

    @property
    def nbytes(self) -> int:
        return self.tensor.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with own_stream(self.tensor.device):
            array = to_numpy(self.tensor)
        array.setflags(write=False)
        return np.asarray(array, dtype, copy=copy or None)


def device_view(data: Any) -> Tensor | None:
    """A tensor over the memory of a DLPack array, if that is on a device and the runner can take it as it is."""
    if not isinstance(data, Tensor):
        # PyTorch has no negative strides. What it refuses goes through the host.
        with contextlib.suppress(BufferError, RuntimeError):
            is_cuda = data.__dlpack_device__()[0] == _DLPACK_CUDA and torch.cuda.is_available()
            if is_cuda and min(getattr(data, "strides", ()), default=0) >= 0:
                return device_view(torch.from_dlpack(data))  # type: ignore[attr-defined]
        return None
    is_dense = data.layout is torch.strided and not data.is_nested
    return data.detach() if is_dense and data.device.type in DEVICE_TYPES and data.dtype in OUR_DTYPES else None


def to_torch(array: AnyArray) -> Tensor:
    """A contiguous tensor that is the caller's to change. A writable NumPy array is the caller's already."""
    if not isinstance(array, DeviceTensor):
        return from_numpy(np.require(np.asarray(array), requirements=["C", "W"]))
    with own_stream(array.tensor.device):
        copy = array.tensor.clone(memory_format=torch.contiguous_format)
    return to_caller(copy)
