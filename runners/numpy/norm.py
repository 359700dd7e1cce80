"""Normalisations."""

import math

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.blocks import unbuffered
from runners.numpy.piecewise import by_rows, row_sums
from runners.numpy.table import kernel
from runners.sums import LONG_PRODUCT


@kernel(ir.BatchNormOpIr)
def batch_norm(op: ir.BatchNormOpIr, x: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> Array:
    shape = (-1,) + (1,) * (x.ndim - 2)
    with unbuffered():
        out: Array = x - mean.reshape(shape)
        out *= (gamma / np.sqrt(variance + op.epsilon)).reshape(shape)
        out += beta.reshape(shape)
    return out


def _standardise(rows: Array, out: Array, epsilon: float) -> None:
    width = rows.shape[1]
    np.subtract(rows, row_sums(rows) / width, out=out)
    out -= row_sums(out) / width  # The mean's rounding error matters if the mean is far larger than the spread.
    out *= _inverse_rms(out, epsilon)


def _inverse_rms(rows: Array, epsilon: float) -> Array:
    squares = np.vecdot(rows, rows)[:, None] if rows.shape[1] <= LONG_PRODUCT else row_sums(rows * rows)
    return np.asarray(1 / np.sqrt(squares / rows.shape[1] + epsilon))


@kernel(ir.LayerNormOpIr)
def layer_norm(op: ir.LayerNormOpIr, x: Array, gamma: Array, beta: Array | None) -> Array:
    def normalise(rows: Array, out: Array) -> None:
        _standardise(rows, out, op.epsilon)
        out *= gamma
        if beta is not None:
            out += beta

    return by_rows(normalise, x)


@kernel(ir.RmsNormOpIr)
def rms_norm(op: ir.RmsNormOpIr, x: Array, weight: Array | None) -> Array:
    def normalise(rows: Array, out: Array) -> None:
        np.multiply(rows, _inverse_rms(rows, op.eps), out=out)
        if weight is not None:
            out *= weight.reshape(-1)

    return by_rows(normalise, x, len(op.normalized_shape))


@kernel(ir.GroupNormOpIr)
def group_norm(op: ir.GroupNormOpIr, x: Array, weight: Array | None, bias: Array | None) -> Array:
    groups = x.reshape(x.shape[0], op.num_groups, math.prod(x.shape[1:]) // op.num_groups)
    out = by_rows(lambda rows, result: _standardise(rows, result, op.eps), groups).reshape(x.shape)
    shape = (-1,) + (1,) * (x.ndim - 2)
    if weight is not None:
        out *= weight.reshape(shape)
    if bias is not None:
        out += bias.reshape(shape)
    return out
