"""Sums that keep their precision however many terms they have."""

import math

import numpy as np

from ir import OpIr
from ir.dtype import Array
from ir.tensor import Shape
from runners.sums import LONG_PRODUCT, is_long_sum

_SHORT = 256


def total(x: Array, axes: Shape, keepdims: bool = False) -> Array:
    """The sum of floats. NumPy sums pairwise only along contiguous axes; any other long sum is done in f64."""
    count = math.prod(x.shape[axis] for axis in axes)
    pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
    dtype = x.dtype if pairwise or count <= _SHORT else np.dtype(np.float64)
    return np.asarray(x.sum(axes, dtype, keepdims=keepdims), x.dtype)


def product(lhs: Array, rhs: Array, out: Array | None = None) -> Array:
    """``lhs @ rhs``, in halves if its sums are long."""
    depth = lhs.shape[-1]
    if depth <= LONG_PRODUCT or lhs.dtype != np.float32:
        return np.asarray(np.matmul(lhs, rhs, out=out))
    (left, right), (top, bottom) = np.array_split(lhs, 2, -1), np.array_split(rhs, 2, max(rhs.ndim - 2, 0))
    out = product(left, top, out)
    out += product(right, bottom)
    return out


def as_accumulator(op: OpIr, x: Array) -> Array:
    """``x`` in the dtype that ``op`` accumulates in."""
    return x.astype(np.float64) if x.dtype == np.float32 and is_long_sum(op) else x
