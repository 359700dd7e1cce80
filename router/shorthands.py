"""Ops for importers and gradient rules, which record nothing if they would not change their input."""

from collections.abc import Sequence
from typing import Any

from ir import DType
from ir.dim import same
from router import ops
from router.tensor import Tensor


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else ops.cast(x, dtype)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if same(x.shape, tuple(shape)) else ops.reshape(x, tuple(shape))


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if same(x.shape, tuple(shape)) else ops.expand(x, tuple(shape))


def wide(value: Any) -> Any:
    """A tensor in its compute type, which for the half types is f32. Anything else stays as it is."""
    return cast(value, value.dtype.compute) if isinstance(value, Tensor) else value
