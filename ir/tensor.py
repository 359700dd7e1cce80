"""An op's operands: typed handles and scalars, never data."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir.dtype import DType, DTypeLike
from ir.errors import InvalidOpError

Shape: TypeAlias = tuple[int, ...]
Number: TypeAlias = bool | int | float
NewHandle: TypeAlias = Callable[[], int]
"""Returns an id that no tensor has yet, as ``Client.create_empty_handle`` does."""

MAX_RANK = 32
MAX_SIZE = 2**59
"""The most elements that a tensor may have, so that its size in bytes fits 63 bits."""


def as_shape(sizes: int | Iterable[int]) -> Shape:
    """Checks sizes that come from a user or a stream."""
    try:
        listed: Any = sizes if hasattr(sizes, "__iter__") else [sizes]
        shape = tuple(map(operator.index, listed))
    except TypeError:
        raise InvalidOpError(f"a shape is made of whole numbers, but this one is {sizes!r}") from None
    if len(shape) > MAX_RANK:
        raise InvalidOpError(f"a shape has at most {MAX_RANK} axes, but this one has {len(shape)}")
    if shape and min(shape) < 0:
        raise InvalidOpError(f"shape {shape} has a negative size")
    if math.prod(filter(None, shape)) > MAX_SIZE:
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


def _as_dtype(dtype: DTypeLike) -> DType:
    return DType.of(dtype)


@attrs.frozen
class Spec(_Typed):
    """A shape and a dtype, which ``capture`` accepts in place of an example array."""

    shape: Shape = attrs.field(converter=as_shape)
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
    """A number held in an op at full precision. ``0.0`` differs from ``-0.0``, and a NaN equals a NaN."""

    value: Number = attrs.field(eq=repr)

    def __str__(self) -> str:
        return repr(self.value)


def as_number(value: object) -> Number | None:
    """The Python number that a Python or NumPy scalar stands for, or None for anything else."""
    if isinstance(value, Scalar):
        return value.value
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, bool | int | float) else None


def default_dtype(*values: object) -> DType:
    """The dtype for a tensor that is made of these numbers alone, as in PyTorch."""
    kinds = {type(as_number(value)) for value in values}
    return DType.F32 if float in kinds else DType.BOOL if kinds == {bool} else DType.I64
