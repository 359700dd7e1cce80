"""Element types."""

import enum
import functools
import importlib
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ir.errors import InvalidOpError

Array: TypeAlias = npt.NDArray[Any]

_LONG_NAMES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "u8": "uint8",
    "bool": "bool",
}


class DType(enum.StrEnum):
    """The type of a tensor's elements. A member equals its name: ``DType.F32 == "f32"``."""

    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    BOOL = "bool"

    def __init__(self, name: str) -> None:
        self.itemsize: int = 2 if name == "bf16" else np.dtype(_LONG_NAMES[name]).itemsize
        self.is_half: bool = name in ("f16", "bf16")
        self.is_float: bool = "f" in name
        self.is_integer: bool = name[0] in "iu"

    def __repr__(self) -> str:
        return str(self)

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """NumPy's dtype. That of bf16 is loaded on first use, since ``ml_dtypes`` 0.7 takes over a second to import."""
        if self is DType.BF16:
            importlib.import_module("ml_dtypes")  # Registers the dtype with NumPy.
        return np.dtype(_LONG_NAMES[self])

    @property
    def compute(self) -> "DType":
        """The type that arithmetic on this one is done in: f32 for the two half types."""
        return DType.F32 if self.is_half else self

    @staticmethod
    def of(dtype: "DTypeLike") -> "DType":
        """The member that a name, such as ``"bf16"``, or a NumPy dtype of either byte order stands for."""
        if isinstance(dtype, np.dtype) and dtype in _BY_NUMPY:
            return _BY_NUMPY[dtype]
        try:
            if isinstance(dtype, str):  # Not parsed by NumPy, whose "i8" has eight bytes.
                return _BY_LONG_NAME.get(dtype) or DType(dtype)
            if dtype is not None:
                return _BY_LONG_NAME[np.dtype(dtype).name]
        except (KeyError, TypeError, ValueError):
            pass
        raise InvalidOpError(f"{dtype!r} is not a supported dtype; use one of {', '.join(DType)}")


DTypeLike: TypeAlias = DType | npt.DTypeLike

_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype is not DType.BF16}
_BY_LONG_NAME = {long: DType(short) for short, long in _LONG_NAMES.items()}
