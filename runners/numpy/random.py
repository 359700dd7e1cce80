"""Random numbers from SplitMix64, whose every word is a function of the seed and its position."""

import math

import numpy as np

import ir
from ir.dtype import Array
from ir.ops.random import INCREMENT, MIX_ROUNDS, UNIFORM_BITS
from runners.numpy.table import kernel


def _mix(words: Array) -> Array:
    for shift, factor in MIX_ROUNDS:
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    return words


def _fractions(seed: Array, count: int, bits: int) -> Array:
    """The top ``bits`` of the first ``count`` words, as f64 in ``[0, 1)``."""
    words = np.arange(1, count + 1, dtype=np.uint64)
    words *= np.uint64(INCREMENT)
    words += _mix(seed.reshape(1).astype(np.uint64))
    return (_mix(words) >> np.uint64(64 - bits)).view(np.int64) * 2.0**-bits


@kernel(ir.UniformOpIr, widen=False)
def uniform(op: ir.UniformOpIr, seed: Array) -> Array:
    return _fractions(seed, op.out.size, UNIFORM_BITS[op.dtype]).astype(op.dtype.numpy).reshape(op.shape)


@kernel(ir.NormalOpIr, widen=False)
def normal(op: ir.NormalOpIr, seed: Array) -> Array:
    fractions = _fractions(seed, 2 * op.out.size, 53)
    values = np.sqrt(-2 * np.log1p(-fractions[0::2])) * np.cos(2 * math.pi * fractions[1::2])
    return np.asarray(values, op.dtype.numpy).reshape(op.shape)


@kernel(ir.DropoutOpIr)
def dropout(op: ir.DropoutOpIr, x: Array, seed: Array) -> Array:
    kept = _fractions(seed, x.size, UNIFORM_BITS[ir.DType.F32]).reshape(x.shape) >= op.rate
    return np.where(kept, x / (1 - op.rate), 0)
