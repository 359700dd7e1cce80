"""Activations."""

from typing import Literal

import ir
from ir.ops import check
from router import shorthands
from router.composite import Composite
from router.emit import emit
from router.ops.logic import where
from router.tensor import Tensor, TensorLike


def relu(x: TensorLike) -> Tensor:
    """``maximum(x, 0)``; NaN propagates."""
    return emit(ir.ReluOpIr, (x,))[0]


def sigmoid(x: TensorLike) -> Tensor:
    """``1 / (1 + exp(-x))``."""
    return emit(ir.SigmoidOpIr, (x,))[0]


def log_sigmoid(x: TensorLike) -> Tensor:
    """The logarithm of ``sigmoid``, without its underflow."""
    return emit(ir.LogSigmoidOpIr, (x,))[0]


def hard_sigmoid(x: TensorLike, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """``x * alpha + beta``, clamped to ``[0, 1]``. The defaults give PyTorch's ``hardsigmoid``."""
    return emit(ir.HardSigmoidOpIr, (x,), alpha, beta)[0]


def softplus(x: TensorLike, beta: float = 1.0, threshold: float | None = 20.0) -> Tensor:
    """``log(1 + exp(x * beta)) / beta``, or ``x`` itself where ``x * beta`` is above a ``threshold``."""
    call = Composite("softplus")
    (x,) = call.alike(check.FLOATS, x=x)
    if not (beta := check.real(call, "beta", beta)):
        raise call.invalid("beta cannot be 0")
    threshold = None if threshold is None else check.real(call, "threshold", threshold)
    wide = shorthands.wide(x)
    scaled = wide if beta == 1 else wide * beta
    curve = 0 - log_sigmoid(-scaled)  # Negation would give -0 in the tail.
    curve = curve if beta == 1 else curve / beta
    return shorthands.cast(curve if threshold is None else where(scaled > threshold, wide, curve), x.dtype)


def silu(x: TensorLike) -> Tensor:
    """``x * sigmoid(x)``."""
    return emit(ir.SiluOpIr, (x,))[0]


def leaky_relu(x: TensorLike, negative_slope: float = 0.01) -> Tensor:
    """``x`` where it is positive, else ``x * negative_slope``."""
    return emit(ir.LeakyReluOpIr, (x,), negative_slope)[0]


def prelu(x: TensorLike, weight: TensorLike) -> Tensor:
    """``x`` where it is positive, else ``x * weight``. There is one weight, or one for each channel along axis 1."""
    return emit(ir.PreluOpIr, (x, weight))[0]


def gelu(x: TensorLike, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """``x`` times the standard normal CDF of ``x``, or with ``approximate="tanh"`` the usual approximation."""
    return emit(ir.GeluOpIr, (x,), approximate)[0]


def softmax(x: TensorLike, dim: int = -1) -> Tensor:
    """``exp(x)``, scaled to sum to 1 along ``dim``."""
    return emit(ir.SoftmaxOpIr, (x,), dim)[0]


def log_softmax(x: TensorLike, dim: int = -1) -> Tensor:
    """The logarithm of ``softmax``, without its underflow."""
    return emit(ir.LogSoftmaxOpIr, (x,), dim)[0]
