"""Normalisations."""

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.table import kernel


@kernel(ir.BatchNormOpIr)
def batch_norm(op: ir.BatchNormOpIr, x: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> Array:
    shape = (-1,) + (1,) * (x.ndim - 2)
    out: Array = x - mean.reshape(shape)
    out *= (gamma / np.sqrt(variance + op.epsilon)).reshape(shape)
    out += beta.reshape(shape)
    return out
