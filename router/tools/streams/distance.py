"""How far apart two arrays are as a whole."""

import math

import numpy as np

from ir import DType
from ir.dtype import Array

_CHUNK = 1 << 16
_MASK = -1e9
_FORMATS = {DType.F16: (10, 15), DType.BF16: (7, 127), DType.F32: (23, 127), DType.F64: (52, 1023)}
"""The bits of each float's fraction, and its largest exponent."""


def epsilon_of(dtype: DType) -> float:
    """The gap between 1 and the next number, which is 0 for a type that does not round."""
    return 2.0 ** -_FORMATS[dtype][0] if dtype.is_float else 0.0


def smallest_of(dtype: DType) -> float:
    """A float's smallest positive number."""
    return 2.0 ** (1 - sum(_FORMATS[dtype]))


def distance(reference: Array, other: Array, floor: float = 0) -> tuple[float, float]:
    """The norm of the difference over that of ``reference``, and the root mean square of ``reference``.

    For integers it is the share of the elements that differ. It is infinite if only one has a NaN or an infinity
    somewhere. ``floor`` is the least norm to divide by.
    """
    reference, other = reference.reshape(-1), other.reshape(-1)
    if not DType.of(reference.dtype).is_float:
        return np.count_nonzero(reference != other) / max(reference.size, 1), math.inf
    gap = norm = 0.0
    for start in range(0, reference.size, _CHUNK):
        x, y = comparable(reference[start : start + _CHUNK], other[start : start + _CHUNK])
        with np.errstate(all="ignore"):
            gap, norm = gap + np.dot(x - y, x - y), norm + np.dot(x, x)
    if not math.isfinite(gap):
        return math.inf, math.inf
    scale = max(math.sqrt(norm), floor) or math.sqrt(gap) or 1
    return math.sqrt(gap) / scale, scale / math.sqrt(max(reference.size, 1))


def is_rearranged(first: Array, second: Array, limit: float) -> bool:
    """Whether the two have the same elements in some order, to within a relative error."""
    first, second = (np.sort(array.astype(np.float64), axis=None) for array in (first, second))
    return distance(first, second)[0] <= limit


def comparable(first: Array, second: Array) -> tuple[Array, Array]:
    """Both in f64, with zeros where both have the same NaN or infinity, or what attention masks hide a key with."""
    x, y = first.astype(np.float64), second.astype(np.float64)
    lowest = [-(2.0 ** _FORMATS[DType.of(array.dtype)][1]) for array in (first, second)]
    if all(
        low < wide.min(initial=0) and wide.max(initial=0) < math.inf for low, wide in zip(lowest, (x, y), strict=True)
    ):
        return x, y
    masked = (x <= max(lowest[0], _MASK)) & (y <= max(lowest[1], _MASK)) & ((x <= lowest[0]) | (y <= lowest[1]))
    same = masked | (np.isnan(x) & np.isnan(y)) | (np.isinf(x) & (x == y))
    return np.where(same, 0, x), np.where(same, 0, y)
