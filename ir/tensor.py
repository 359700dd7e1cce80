"""An op's operands: typed handles and scalars, never data."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir.dim import MAX_SIZE, Dim, surely
from ir.dtype import DType, DTypeLike
from ir.errors import InvalidOpError

Shape: TypeAlias = tuple[int, ...]
"""In a graph with named sizes, a size may be a ``Dim``."""
Number: TypeAlias = bool | int | float
NewHandle: TypeAlias = Callable[[], int]
"""Returns an id that no tensor has yet, as ``Client.create_empty_handle`` does."""

MAX_RANK = 32


def as_shape(sizes: int | Iterable[int]) -> Shape:
    """Checks sizes that come from a user or a stream."""
    try:
        listed: Any = sizes if hasattr(sizes, "__iter__") else [sizes]
        shape = tuple([size if type(size) is Dim else operator.index(size) for size in listed])
    except TypeError:
        raise InvalidOpError(f"a shape is made of whole numbers, but this one is {sizes!r}") from None
    if len(shape) > MAX_RANK:
        raise InvalidOpError(f"a shape has at most {MAX_RANK} axes, but this one has {len(shape)}")
    numbers = [size for size in shape if type(size) is int or surely(size < 0)]
    if numbers and (Dim in map(type, numbers) or min(numbers) < 0):
        raise InvalidOpError(f"shape {shape} has a negative size")
    if math.prod(filter(None, numbers)) > MAX_SIZE:
        raise InvalidOpError(f"shape {shape} is too large for any machine")
    return shape


class _Typed:
    __slots__ = ()
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def _with_names(sizes: int | str | Iterable[int | str]) -> Shape:
    listed: Any = [sizes] if isinstance(sizes, str) else sizes
    if isinstance(listed, list | tuple):
        listed = tuple(Dim(size) if isinstance(size, str) else size for size in listed)
    return as_shape(listed)


def _as_dtype(dtype: DTypeLike) -> DType:
    return DType.of(dtype)


@attrs.frozen
class Spec(_Typed):
    """A shape and a dtype, which ``capture`` accepts in place of an example array.

    A size is a number, a ``Dim``, or a string, which is short for a ``Dim`` of that name from 1 up.
    """

    shape: Shape = attrs.field(converter=_with_names)
    dtype: DType = attrs.field(default=DType.F32, converter=_as_dtype)


@attrs.frozen(weakref_slot=False)
class TensorIr(_Typed):
    """A handle with its shape and dtype."""

    id: int
    shape: Shape
    dtype: DType

    def __init__(self, id: int, shape: Shape, dtype: DType) -> None:
        # Faster than the initialiser that attrs writes for a frozen class, and every op pays for it.
        _set_id(self, id)
        _set_shape(self, shape)
        _set_dtype(self, dtype)


_set_id, _set_shape, _set_dtype = (vars(TensorIr)[name].__set__ for name in ("id", "shape", "dtype"))


@attrs.frozen
class Scalar:
    """A number or a ``Dim``, held in an op at full precision. ``0.0`` differs from ``-0.0``, and NaN equals NaN."""

    value: Number = attrs.field(eq=repr)

    def __str__(self) -> str:
        return repr(self.value)


def as_number(value: object) -> Number | None:
    """The Python number that a Python or NumPy scalar stands for, or None for anything else. A Dim is an int."""
    if isinstance(value, Scalar):
        return value.value
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, bool | int | float | Dim) else None


def default_dtype(*values: object) -> DType:
    """The dtype for a tensor that is made of these numbers alone, as in PyTorch."""
    kinds = {type(as_number(value)) for value in values}
    return DType.F32 if float in kinds else DType.BOOL if kinds == {bool} else DType.I64
