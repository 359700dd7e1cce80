"""Activations."""

import math
from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.erf import ATANH_ERF, erf, odd_polynomial
from runners.numpy.piecewise import by_elements, by_rows, row_sums
from runners.numpy.table import kernel

_ZEROS = {dtype.numpy: np.zeros((), dtype.numpy) for dtype in ir.DType if not dtype.is_half}

# Both forms of gelu are x / (1 + exp(x * P(x * x))), since 1 + tanh(t) is 2 / (1 + exp(-2t)).
GELU_POLYNOMIALS = {
    "none": tuple(-2 * term * 0.5 ** (power + 0.5) for power, term in enumerate(reversed(ATANH_ERF)))[::-1],
    "tanh": (-2 * 0.044715 * math.sqrt(2 / math.pi), -2 * math.sqrt(2 / math.pi)),
}


def _over_one_plus_exp(numerator: Array | float, exponent: Array, out: Array) -> None:
    np.exp(exponent, out=exponent)
    exponent += 1
    np.divide(numerator, exponent, out=out)


@kernel(ir.ReluOpIr, in_place=True)
def relu(op: ir.OpIr, x: Array, out: Array | None = None) -> Any:
    if x.size > 4096 and x.dtype.kind == "f":  # NumPy vectorises clip, but not maximum with a scalar.
        return x.clip(0, np.inf, out)
    return np.maximum(x, _ZEROS[x.dtype], out=out)


@kernel(ir.LeakyReluOpIr, in_place=True)
def leaky_relu(op: ir.LeakyReluOpIr, x: Array, out: Array | None = None) -> Array:
    def sloped(piece: Array, result: Array) -> None:
        np.add(piece.clip(-np.inf, 0) * op.negative_slope, piece.clip(0, np.inf), out=result)

    return by_elements(sloped, x, out)


@kernel(ir.PreluOpIr)
def prelu(op: ir.PreluOpIr, x: Array, weight: Array) -> Array:
    out = np.multiply(x, weight.reshape(op.slope_shape), out=np.empty_like(x))
    np.copyto(out, x, where=x > 0)
    return out


@kernel(ir.HardSigmoidOpIr, in_place=True)
def hard_sigmoid(op: ir.HardSigmoidOpIr, x: Array, out: Array | None = None) -> Array:
    return by_elements(lambda piece, result: np.clip(piece * op.alpha + op.beta, 0, 1, out=result), x, out)


@kernel(ir.LogSigmoidOpIr, in_place=True)
def log_sigmoid(op: ir.OpIr, x: Array, out: Array | None = None) -> Array:
    def logarithm(piece: Array, result: Array) -> None:
        np.subtract(piece.clip(-np.inf, 0), np.log1p(np.exp(-np.abs(piece))), out=result)

    return by_elements(logarithm, x, out)


@kernel(ir.SigmoidOpIr, in_place=True)
def sigmoid(op: ir.OpIr, x: Array, out: Array | None = None) -> Array:
    return by_elements(lambda piece, result: _over_one_plus_exp(1, -piece, result), x, out)


@kernel(ir.SiluOpIr, in_place=True)
def silu(op: ir.OpIr, x: Array, out: Array | None = None) -> Array:
    return by_elements(lambda piece, result: _over_one_plus_exp(piece, -piece, result), x, out)


@kernel(ir.GeluOpIr, in_place=True)
def gelu(op: ir.GeluOpIr, x: Array, out: Array | None = None) -> Array:
    if op.approximate == "none" and x.dtype == np.float64:
        return by_elements(lambda piece, result: np.multiply(piece, erf(piece * 0.5**0.5) / 2 + 0.5, result), x, out)
    terms = GELU_POLYNOMIALS[op.approximate]
    return by_elements(lambda piece, result: _over_one_plus_exp(piece, odd_polynomial(piece, terms), result), x, out)


@kernel(ir.SoftmaxOpIr, ir.LogSoftmaxOpIr)
def softmax(op: ir.SoftmaxOpIr | ir.LogSoftmaxOpIr, x: Array) -> Array:
    return softmax_along(x, op.dim, logarithm=isinstance(op, ir.LogSoftmaxOpIr))


def softmax_along(x: Array, dim: int, *, logarithm: bool) -> Array:
    return by_rows(_log_softmax if logarithm else _softmax, x.swapaxes(dim, -1)).swapaxes(dim, -1)


def _softmax(rows: Array, out: Array) -> None:
    np.subtract(rows, rows.max(1, keepdims=True), out=out)
    np.exp(out, out=out)
    out *= 1 / row_sums(out)


def _log_softmax(rows: Array, out: Array) -> None:
    """The largest term of each sum is 1. It is left to ``log1p``, since adding it would round the others away."""
    rows = np.ascontiguousarray(rows)
    max_indices = rows.argmax(1) + np.arange(0, rows.size, rows.shape[1])
    np.subtract(rows, rows.take(max_indices)[:, None], out=out)
    terms = np.exp(out)
    terms.ravel()[max_indices] -= 1
    out -= np.log1p(row_sums(terms))
