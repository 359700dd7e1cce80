"""Seeded arrays, sizes and options for samples."""

from typing import Any, TypeVar

import numpy as np

from ir import DType
from ir.dtype import Array

T = TypeVar("T")


class Draw:
    """Draws one op's samples in one dtype. ``batch`` is the size for their first axis, and may be 0."""

    def __init__(self, dtype: DType, batch: int, *seed: int) -> None:
        self.dtype, self.batch = dtype, batch
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape: int) -> Array:
        """Normally distributed floats, small integers, or bools."""
        if self.dtype.is_float:
            return self.array(self.rng.standard_normal(shape))
        if self.dtype.is_integer:
            return self.array(self.rng.integers(0 if self.dtype is DType.U8 else -9, 10, shape))
        return self.mask(*shape)

    def array(self, values: Any) -> Array:
        return np.asarray(values).astype(self.dtype.numpy)

    def positive(self, *shape: int) -> Array:
        return self.array(self.rng.uniform(0.25 if self.dtype.is_float else 1, 5, shape))

    def tied(self, *shape: int) -> Array:
        """So few distinct values that ties are certain."""
        return self.array(self.rng.integers(0, 3, shape))

    def edges(self) -> Array:
        """The values at which arithmetic tends to go wrong."""
        if self.dtype.is_float:
            return self.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, 2.5, -2.5, -3])
        if self.dtype.is_integer:
            limits = np.iinfo(self.dtype.numpy)
            return np.array([limits.min, limits.min + 1, 0, 1, 2, limits.max - 1, limits.max], self.dtype.numpy)
        return np.array([False, True])

    def magnitudes(self, count: int) -> Array:
        """Floats of both signs, with ``count`` sizes from near the dtype's smallest to near its largest."""
        reach = {DType.F16: 4, DType.F64: 280}.get(self.dtype, 29)
        sizes = 10 ** (reach * np.linspace(-1, 1, count) ** 3) * self.rng.uniform(1, 2, count)
        return self.array([*-sizes, *sizes])

    def mask(self, *shape: int) -> Array:
        return np.asarray(self.rng.random(shape) < 0.4)

    def indices(self, limit: int, *shape: int, dtype: str = "i64") -> Array:
        return np.asarray(self.rng.integers(0, limit, shape), DType(dtype).numpy)

    def size(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def sizes(self, count: int, least: int, most: int) -> list[int]:
        return [self.size(least, most) for _ in range(count)]

    def choice(self, *choices: T) -> T:
        return choices[self.size(0, len(choices) - 1)]

    def flag(self) -> bool:
        return self.choice(False, True)

    def maybe(self, value: T) -> T | None:
        return self.choice(value, None)

    @property
    def number(self) -> bool | int | float:
        """A scalar that tensors of this dtype take."""
        return 0.75 if self.dtype.is_float else 3 if self.dtype.is_integer else True
