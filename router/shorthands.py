"""Ops for code that builds on others, such as importers. They record nothing if they would not change their input."""

from collections.abc import Sequence
from typing import Any

from ir import CastOpIr, DType, ExpandOpIr, PermuteOpIr, ReshapeOpIr
from ir.dim import same
from router.emit import emit
from router.tensor import Tensor


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else emit(CastOpIr, (x,), dtype)[0]


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if same(x.shape, tuple(shape)) else emit(ReshapeOpIr, (x,), tuple(shape))[0]


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if same(x.shape, tuple(shape)) else emit(ExpandOpIr, (x,), tuple(shape))[0]


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == list(range(x.ndim)) else emit(PermuteOpIr, (x,), tuple(order))[0]


def wide(value: Any) -> Any:
    """A tensor in its compute type, which for the half types is f32. Anything else stays as it is."""
    return cast(value, value.dtype.compute) if isinstance(value, Tensor) else value
