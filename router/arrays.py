"""Converts users' data to arrays."""

import contextlib
import sys
from typing import Any

import numpy as np

from ir import DType, InvalidOpError
from ir.dim import dims_in
from ir.dtype import Array, DTypeLike
from ir.extras import require
from ir.tensor import MAX_RANK, Shape
from runners.device_array import AnyArray

_DLPACK_CPU = 1


def is_literal(data: object) -> bool:
    """Whether ``data`` is a Python number or nested lists of them, and so has no dtype of its own."""
    for _ in range(64):
        if not isinstance(data, list | tuple):
            break
        data = data[0] if data else 0
    return type(data) in (bool, int, float)


def as_array(data: Any) -> Array:
    """``data`` as an array of real numbers, without a copy if it is one."""
    if type(data) is np.ndarray:
        array = data
    elif hasattr(data, "mask") and isinstance(data, np.ma.MaskedArray):
        raise InvalidOpError("a masked array would lose its mask; fill it first, with .filled(value)")
    else:
        try:
            array = _from_dlpack(data) if hasattr(data, "__dlpack__") else np.asarray(data)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidOpError(f"this {type(data).__name__} cannot be made an array: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype != DType.BF16.numpy:
        if sizes := dims_in(data):
            raise InvalidOpError(f"an array cannot hold the named size {next(iter(sizes))}; use client.full((), size)")
        raise InvalidOpError(f"a tensor holds real numbers, but this {type(data).__name__} gives dtype {array.dtype}")
    return array


def _from_dlpack(data: Any) -> Array:
    """For another library's array, which is copied only if it is on a device."""
    if not isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ())):
        if hasattr(data, "__array__"):
            with contextlib.suppress(TypeError):  # CuPy refuses.
                return np.asarray(data)
        try:
            return np.from_dlpack(data, device=None if data.__dlpack_device__()[0] == _DLPACK_CPU else "cpu")
        except (BufferError, RuntimeError):  # NumPy's DLPack has no bf16.
            data = require("torch").from_dlpack(data)
    from runners.torch.arrays import to_numpy

    return to_numpy(data)


def _on_device(data: Any) -> tuple[Any, DType] | None:
    """``data`` as a ``torch.Tensor``, with its dtype, if it is on a device. Only the PyTorch runner keeps it there."""
    if isinstance(data, np.ndarray) or not (hasattr(data, "__dlpack_device__") and sys.modules.get("torch")):
        return None
    from runners.torch.arrays import OUR_DTYPES
    from runners.torch.exchange import device_view

    return None if (view := device_view(data)) is None else (view, OUR_DTYPES[view.dtype])


def described(data: Any) -> tuple[Any, Shape, DType]:
    """``data`` as an array, on the device where it is, with its shape and dtype."""
    if found := _on_device(data):
        return found[0], tuple(found[0].shape), found[1]
    array = as_array(data)
    return array, array.shape, DType.of(array.dtype)


def private_copy(data: Any, dtype: DTypeLike | None = None) -> AnyArray:
    """As ``frozen_copy``, but what is on a device is copied there."""
    if (found := _on_device(data)) is None:
        return frozen_copy(data, dtype)
    from runners.torch.exchange import DeviceTensor

    tensor, own = found
    return DeviceTensor.copy_of(tensor, _checked_dtype(tensor, own.numpy, dtype))


def _checked_dtype(array: Any, own: np.dtype[Any], dtype: DTypeLike | None) -> DType:
    """The dtype for a copy of ``array``, if a tensor of that dtype can hold it."""
    if array.ndim > MAX_RANK:
        raise InvalidOpError(f"a tensor has at most {MAX_RANK} axes, but this array has {array.ndim}")
    target = DType.of(own if dtype is None else dtype)
    if target.is_integer and own != target.numpy and all(array.shape):
        limits, low, high = np.iinfo(target.numpy), array.min().item(), array.max().item()
        if not limits.min - 1 < low <= high < limits.max + 1:
            raise InvalidOpError(f"values from {low} to {high} do not fit {target}")
    return target


def frozen_copy(data: Any, dtype: DTypeLike | None = None) -> Array:
    """A private, read-only copy of ``data``, in C order and native byte order."""
    array = as_array(data)
    target = _checked_dtype(array, array.dtype, dtype)
    if target is DType.BOOL and array.dtype.kind == "b":
        array = array.view(np.uint8)  # Some libraries return bools whose bytes are not just 0 and 1.
    copy = np.array(array, target.numpy, order="C")
    copy.setflags(write=False)
    return copy


def literal_dtype(data: object, wanted: DType) -> DType | None:
    """``wanted``, if ``data`` has no dtype of its own and its numbers are of a kind that ``wanted`` can hold."""
    if not is_literal(data):
        return None
    array = as_array(data)
    fits = wanted.is_float or not array.size or array.dtype.kind in ("biu" if wanted.is_integer else "b")
    return wanted if fits else None


def int_as_array(value: Any) -> Any:
    """Converts an int that was passed for a tensor, such as a position or a seed, to a 0-d array."""
    return np.asarray(value) if isinstance(value, int | np.integer) else value
