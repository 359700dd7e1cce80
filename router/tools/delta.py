"""How far two arrays are apart, computed in chunks so that weights of any size take little memory."""

import hashlib
import math
from collections.abc import Iterator

import attrs
import numpy as np

from ir import DType
from ir.dtype import Array

__all__ = ["Delta"]

CHUNK = 1 << 18


@attrs.frozen
class Delta:
    """The size of a change to a tensor's values.

    Attributes:
        changed: How many of the ``size`` elements differ. ``0.0`` differs from ``-0.0``, and a NaN equals a NaN.
        nonfinite: How many of those are a NaN or an infinity on either side. The figures below leave them out.
        max_abs: The largest difference, which is at ``index``.
        relative: The Euclidean norm of the differences, over that of the old values.
    """

    size: int
    changed: int
    nonfinite: int
    max_abs: float
    index: tuple[int, ...] | None
    relative: float

    def __str__(self) -> str:
        parts = [f"{self.changed:,} of {self.size:,} values differ"]
        if self.index is not None:
            parts += [f"by at most {self.max_abs:.3g} at {list(self.index)}", f"relative norm {self.relative:.3g}"]
        if self.nonfinite:
            parts.append(f"{self.nonfinite:,} to or from NaN or infinity")
        return ", ".join(parts)


def delta_of(old: Array, new: Array) -> Delta | None:
    """The change between two arrays of one shape and any dtypes, or None if they hold the same values."""
    if old.dtype == new.dtype and all(map(_same_bytes, _chunks(old), _chunks(new))):
        return None
    changed = nonfinite = 0
    largest, place, gap_norm, old_norm = -1.0, None, 0.0, 0.0
    for number, (x, y) in enumerate(zip(_chunks(old), _chunks(new), strict=True)):
        with np.errstate(all="ignore"):
            differs, gaps = _gaps(x, y)
            finite = np.isfinite(x) & np.isfinite(y)
            gaps[~finite] = 0
            gap_norm = math.hypot(gap_norm, _norm(gaps))
            old_norm = math.hypot(old_norm, _norm(x[np.isfinite(x)].astype(np.float64)))
        changed += int(np.count_nonzero(differs))
        nonfinite += int(np.count_nonzero(differs & ~finite))
        gaps[~(differs & finite)] = -1
        if gaps[worst := int(gaps.argmax())] > largest:
            largest, place = float(gaps[worst]), number * CHUNK + worst
    if not changed:
        return None
    index = None if place is None else tuple(map(int, np.unravel_index(place, old.shape)))
    relative = gap_norm / old_norm if old_norm else math.inf if gap_norm else 0.0
    return Delta(old.size, changed, nonfinite, max(largest, 0.0), index, relative)


def digest_of(array: Array) -> bytes:
    """A hash of the array's bytes."""
    digest = hashlib.sha256()
    for chunk in _chunks(array):
        digest.update(chunk.tobytes())
    return digest.digest()


def _chunks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[start : start + CHUNK] for start in range(0, array.size, CHUNK))


def _same_bytes(x: Array, y: Array) -> bool:
    return x.tobytes() == y.tobytes()


def _gaps(x: Array, y: Array) -> tuple[Array, Array]:
    """Where the values differ, and by how much."""
    if not (DType.of(x.dtype).is_float or DType.of(y.dtype).is_float):  # f64 cannot tell large integers apart.
        x, y = x.astype(np.int64), y.astype(np.int64)
        return x != y, (np.maximum(x, y) - np.minimum(x, y)).view(np.uint64).astype(np.float64)
    x, y = x.astype(np.float64), y.astype(np.float64)
    same = ((x == y) & (np.signbit(x) == np.signbit(y))) | (np.isnan(x) & np.isnan(y))
    return ~same, np.abs(x - y)


def _norm(values: Array) -> float:
    scale = float(np.abs(values).max(initial=0))
    return scale * math.sqrt(np.square(values / scale).sum()) if 0 < scale < math.inf else scale
