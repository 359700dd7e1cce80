"""Converts users' data to arrays."""

from typing import Any

import numpy as np

from ir import DType, InvalidOpError
from ir.dtype import Array, DTypeLike
from ir.tensor import MAX_RANK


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
            array = np.asarray(data)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InvalidOpError(f"this {type(data).__name__} cannot be made an array: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype != DType.BF16.numpy:
        raise InvalidOpError(f"a tensor holds real numbers, but this {type(data).__name__} gives dtype {array.dtype}")
    return array


def frozen_copy(data: Any, dtype: DTypeLike | None = None) -> Array:
    """A private, read-only copy of ``data``, in C order and native byte order."""
    array = as_array(data)
    if array.ndim > MAX_RANK:
        raise InvalidOpError(f"a tensor has at most {MAX_RANK} axes, but this array has {array.ndim}")
    target = DType.of(array.dtype if dtype is None else dtype)
    if target.is_integer and array.size and array.dtype != target.numpy:
        limits, low, high = np.iinfo(target.numpy), array.min().item(), array.max().item()
        if not limits.min - 1 < low <= high < limits.max + 1:
            raise InvalidOpError(f"values from {low} to {high} do not fit {target}")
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
