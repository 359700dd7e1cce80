"""Seeds for the random ops of an imported model."""

import itertools

import numpy as np

from ir import DType
from router import ops
from router.capturing import Capture
from router.shorthands import cast
from router.tensor import Tensor, active_capture

_STRIDE = 0xD1342543DE82EF95  # Odd and large, so that no two ops meet for seeds that are close together.


class Seeds:
    """Gives each random op a seed of its own, made of the input ``seed``, which the first one adds to the capture."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._seed: Tensor | None = None

    def next(self) -> Tensor:
        if self._seed is None:
            assert isinstance(active_capture.recorder, Capture)
            self._seed = active_capture.recorder.optional_input("seed", np.zeros((), np.int64))
        offset = (next(self._numbers) * _STRIDE + 2**63) % 2**64 - 2**63
        return self._seed + offset if offset else self._seed

    def uniform(self, shape: tuple[int, ...], dtype: DType, low: float = 0, high: float = 1) -> Tensor:
        """Plain ``[0, 1)`` is drawn in the dtype itself, so that no number is rounded up to 1."""
        if (low, high) == (0, 1):
            return ops.uniform(self.next(), shape, dtype)
        return cast(ops.uniform(self.next(), shape, dtype.compute) * (high - low) + low, dtype)

    def normal(self, shape: tuple[int, ...], dtype: DType, mean: Tensor | float = 0, std: Tensor | float = 1) -> Tensor:
        x = ops.normal(self.next(), shape, dtype)
        x = x * std if isinstance(std, Tensor) or std != 1 else x
        return x + mean if isinstance(mean, Tensor) or mean != 0 else x

    def bernoulli(self, shape: tuple[int, ...], probability: Tensor | float) -> Tensor:
        """Bools."""
        wide = cast(probability, DType.F64) if isinstance(probability, Tensor) else probability
        return self.uniform(shape, DType.F64) < wide

    def dropout(self, x: Tensor, rate: float) -> tuple[Tensor, Tensor]:
        """The result, and the mask of the elements that it keeps."""
        seed = self.next()
        return ops.dropout(x, rate, seed), ops.dropout(x.client.ones(x.shape), rate, seed) != 0

    def categorical(self, log_weights: Tensor, count: int) -> Tensor:
        """``count`` classes for each row, with replacement, by the inverse of the cumulative distribution."""
        totals = ops.cumsum(ops.softmax(cast(log_weights, DType.F64), -1), -1)
        draws = self.uniform((*totals.shape[:-1], count), DType.F64) * totals[..., -1:]
        return ops.sum(totals[..., None, :-1] <= draws[..., None], -1)
