"""One op's entry in the table."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir import DType
from ir.dtype import Array
from runners.testing.draw import Draw

Arguments: TypeAlias = dict[str, Any]
Samples: TypeAlias = Iterable[Arguments]

FLOATS = (DType.F32, DType.F64, DType.F16, DType.BF16)
NUMBERS = (*FLOATS, DType.I8, DType.I16, DType.I32, DType.I64, DType.U8)
ANY = (*NUMBERS, DType.BOOL)


@attrs.frozen
class Mistake:
    """Changes that make an op's first sample invalid, and a substring of the error message that they cause."""

    message: str
    changes: Arguments


@attrs.frozen
class Row:
    """One op's samples and reference.

    Attributes:
        samples: Yields keyword arguments, named as the op's fields are. The first sample's shapes are fixed.
        reference: Takes those keywords, with PyTorch tensors for arrays and f64 for all floats, and returns outputs.
        invalid: Arguments that the op's ``create`` must reject.
        faults: Arguments that must fail when the op runs.
        exact: Whether results must be right to the last bit.
        floor: If given, each element's error is relative to that element, or to ``floor`` if that is larger. Otherwise
            it is relative to the result's largest element.
    """

    name: str
    samples: Callable[[Draw], Samples]
    reference: Callable[..., Any]
    dtypes: Sequence[DType] = FLOATS
    invalid: Sequence[Mistake] = ()
    faults: Sequence[Mistake] = ()
    exact: bool = False
    floor: float | None = None


def bad(message: str, /, **changes: Any) -> Mistake:
    return Mistake(message, changes)


def zeros(*shape: int, dtype: str = "f32") -> Array:
    return np.zeros(shape, DType(dtype).numpy)


def out_of_range(name: str, limit: int, *shape: int) -> list[Mistake]:
    """Indices whose last one is -1, ``limit``, or one that 32 bits would truncate to 0."""
    mistakes = []
    for value in (-1, limit, 2**32):
        indices = np.zeros(shape, np.int64)
        indices.flat[-1] = value
        mistakes.append(Mistake(str(value), {name: indices}))
    return mistakes
