"""Compares a result with the expected one, within a tolerance."""

import numpy as np

from ir import DType, TensorIr
from ir.dtype import Array

TOLERANCES = {DType.F64: 1e-9, DType.F32: 1e-4, DType.F16: 2e-3, DType.BF16: 2e-2}
"""The error allowed to one op, relative to the largest magnitude in its result, or to each element's own."""

_SMALLEST_NORMAL = {DType.F64: 2.0**-1022, DType.F32: 2.0**-126, DType.F16: 2.0**-14, DType.BF16: 2.0**-126}
_NEAR_UNDERFLOW = {DType.F64: 1e-290, DType.F32: 1e-30, DType.F16: 2.0**-14, DType.BF16: 1e-30}
"""A smaller element is allowed the same absolute error as this one, since an intermediate value may underflow."""


def disagreement(
    found: Array, expected: Array, tensor: TensorIr, tolerance: float | None = None, floor: float | None = None
) -> str | None:
    """What is wrong with ``found`` as the value of ``tensor``, if anything. NaNs and infinities must match exactly.

    Args:
        floor: See ``Row.floor``.
    """
    if found.shape != tensor.shape or found.dtype != tensor.dtype.numpy:
        return f"it is {found.dtype}{list(found.shape)}, but the op declares {tensor}"
    is_float = tensor.dtype.is_float
    if expected.shape != tensor.shape or not (
        DType.of(expected.dtype).is_float if is_float else expected.dtype == found.dtype
    ):
        return f"the op declares {tensor}, but the reference gives {expected.dtype}{list(expected.shape)}"
    if is_float:
        wrong = _too_far(found, expected, TOLERANCES[tensor.dtype] if tolerance is None else tolerance, floor)
    else:
        wrong = found != expected
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements differ; at {list(first)} it is {found[first]}, not {expected[first]}"
    )


def _too_far(found: Array, expected: Array, tolerance: float, floor: float | None) -> Array:
    with np.errstate(all="ignore"):
        rounded = expected.astype(found.dtype).astype(np.float64)
        value, exact = found.astype(np.float64), expected.astype(np.float64)
        right = (value == rounded) | (np.isnan(value) & np.isnan(rounded))
        if tolerance:
            finite, dtype = np.isfinite(rounded), DType.of(found.dtype)
            scale = np.abs(exact[finite]).max(initial=_SMALLEST_NORMAL[dtype])
            if floor is not None:
                scale = np.minimum(scale, np.abs(exact).clip(max(floor, _NEAR_UNDERFLOW[dtype])))
            right |= finite & (np.abs(value - exact) <= tolerance * scale)
    return np.asarray(~right)
