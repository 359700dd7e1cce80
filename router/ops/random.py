"""Random numbers. A seed is an i64 tensor, and gives the same numbers on every runner and in every release."""

import ir
from ir.dtype import DTypeLike
from ir.options import Sizes
from router.arrays import int_as_array
from router.emit import emit
from router.tensor import Tensor, TensorLike


def uniform(seed: TensorLike, shape: Sizes, dtype: DTypeLike = "f32") -> Tensor:
    """Uniformly distributed numbers in ``[0, 1)``."""
    return emit(ir.UniformOpIr, (seed,), shape, dtype)[0]


def normal(seed: TensorLike, shape: Sizes, dtype: DTypeLike = "f32") -> Tensor:
    """Normally distributed numbers, with mean 0 and variance 1."""
    return emit(ir.NormalOpIr, (seed,), shape, dtype)[0]


def dropout(x: TensorLike, rate: float, seed: TensorLike) -> Tensor:
    """Sets each element to 0 with probability ``rate``, and divides the others by ``1 - rate``."""
    return emit(ir.DropoutOpIr, (x, int_as_array(seed)), rate)[0]
