"""Element types."""

import enum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ir.errors import InvalidOpError

Array: TypeAlias = npt.NDArray[Any]

_NUMPY: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "bool": np.bool_,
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
        self.numpy: np.dtype[Any] = np.dtype(_NUMPY[name])
        self.itemsize: int = self.numpy.itemsize
        self.is_half: bool = name in ("f16", "bf16")
        self.is_float: bool = "f" in name
        self.is_integer: bool = name[0] in "iu"

    def __repr__(self) -> str:
        return str(self)

    @property
    def compute(self) -> "DType":
        """The type that arithmetic on this one is done in: f32 for the two half types."""
        return DType.F32 if self.is_half else self

    @staticmethod
    def of(dtype: "DTypeLike") -> "DType":
        """The member that a name, such as ``"bf16"``, or a NumPy dtype of either byte order stands for."""
        if isinstance(dtype, np.dtype) and dtype in _BY_NUMPY:
            return _BY_NUMPY[dtype]
        if isinstance(dtype, str) and dtype in _NUMPY:  # Before NumPy, whose "i8" has eight bytes.
            return DType(dtype)
        try:
            if dtype is not None and (not isinstance(dtype, str) or dtype in _LONG_NAMES):
                found = np.dtype(dtype)
                return _BY_NUMPY[found if found.isnative else found.newbyteorder("=")]
        except (KeyError, TypeError, ValueError):
            pass
        raise InvalidOpError(f"{dtype!r} is not a supported dtype; use one of {', '.join(DType)}")


DTypeLike: TypeAlias = DType | npt.DTypeLike

_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}
_LONG_NAMES = {dtype.numpy.name for dtype in DType}
