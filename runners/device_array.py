"""A value that passes between a program and its runners without leaving its device."""

from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from ir.dtype import Array
from ir.tensor import Shape


class DeviceArray(Protocol):
    """It never changes. Whatever needs it on the host calls ``np.asarray``, which gives a read-only array."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def nbytes(self) -> int: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array: ...


AnyArray: TypeAlias = Array | DeviceArray
ArrayT = TypeVar("ArrayT", bound=AnyArray)
