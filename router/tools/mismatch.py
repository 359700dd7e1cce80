"""How far apart two arrays are, and how far they may be."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from ir import DType, Graph, InvalidOpError
from ir.dtype import Array

DEFAULT_RTOL = {DType.F16: 2e-3, DType.BF16: 2e-2, DType.F32: 1e-4, DType.F64: 1e-9}
_CHUNK = 1 << 18


@attrs.frozen
class Mismatch:
    """The worst element of two arrays.

    Attributes:
        element: Its position.
        atol: The difference there, and so the least ``atol`` that would pass. Infinite if only one is finite or NaN.
        scale: The largest finite magnitude among the expected values.
    """

    dtype: DType
    element: tuple[int, ...]
    expected: float
    actual: float
    atol: float
    scale: float

    @property
    def rtol(self) -> float:
        """The least ``rtol`` that would pass."""
        return self.atol / self.scale if self.scale else math.inf if self.atol else 0.0

    @classmethod
    def of(cls, expected: Array, actual: Array) -> "Mismatch":
        dtype, worst, distance, scale = DType.of(expected.dtype), 0, 0.0, 0.0
        if not expected.size:
            return cls(dtype, (), 0, 0, 0, 0)
        wanted, found = expected.reshape(-1), actual.reshape(-1)
        for start in range(0, expected.size, _CHUNK):
            a, b = wanted[start : start + _CHUNK], found[start : start + _CHUNK]
            wide = a.astype(np.float64)
            with np.errstate(all="ignore"):
                gaps = np.nan_to_num(np.abs(wide - b.astype(np.float64)), nan=math.inf, posinf=math.inf)
                gaps = np.where((a == b) | (a != a) & (b != b), 0, gaps if dtype.is_float else np.maximum(gaps, 1))
            scale = max(scale, float(np.abs(wide).max(initial=0, where=np.isfinite(wide))))
            if gaps[place := int(gaps.argmax())] > distance:
                worst, distance = start + place, float(gaps[place])
        element = tuple(map(int, np.unravel_index(worst, expected.shape)))
        return cls(dtype, element, wanted[worst].item(), found[worst].item(), distance, scale)

    def __str__(self) -> str:
        values = f"at {list(self.element)}, {self.expected:.8g} against {self.actual:.8g}"
        if not self.dtype.is_float or math.isinf(self.atol):
            return f"{values}; no tolerance would pass"
        return f"{values}; rtol={_rounded_up(self.rtol)} or atol={_rounded_up(self.atol)} would pass"


def _rounded_up(value: float) -> str:
    return f"{value * 1.005:.3g}"


def _non_negative(_: object, field: "attrs.Attribute[float | None]", value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise InvalidOpError(f"{field.name} must be a number that is not negative, not {value!r}")


@attrs.frozen
class Tolerance:
    """Floats agree within ``atol + rtol * m``, where ``m`` is the largest magnitude. Others must be equal."""

    rtol: float | None = attrs.field(default=None, validator=_non_negative)
    atol: float | None = attrs.field(default=None, validator=_non_negative)

    def describe(self, graph: Graph) -> str:
        """As a phrase, for the dtypes in ``graph``: "within 0.0001 (f32) of the largest magnitude"."""
        dtypes = {tensor.dtype for op in graph.ops for tensor in op.outputs}
        defaults = " or ".join(f"{rtol:g} ({dtype})" for dtype, rtol in DEFAULT_RTOL.items() if dtype in dtypes)
        if not defaults:
            return "exactly"
        relative = defaults if self.rtol is None else f"{self.rtol:g}"
        return f"within {relative} of the largest magnitude" + (f", plus {self.atol:g}" if self.atol else "")

    def allows(self, mismatch: Mismatch, through: Sequence[DType] = (), slack: float = 1) -> bool:
        return mismatch.atol <= slack * self.gap(mismatch, through)

    def gap(self, mismatch: Mismatch, through: Sequence[DType] = ()) -> float:
        """``through`` has the types that the values were computed from; the coarsest gives the default ``rtol``."""
        if not mismatch.dtype.is_float:
            return 0
        default = max(DEFAULT_RTOL.get(dtype, 0) for dtype in (mismatch.dtype, *through))
        rtol = default if self.rtol is None else self.rtol
        return (self.atol or 0) + rtol * mismatch.scale
