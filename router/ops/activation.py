"""Activations."""

from typing import Literal

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


def relu(x: TensorLike) -> Tensor:
    """``maximum(x, 0)``; NaN propagates."""
    return emit(ir.ReluOpIr, (x,))[0]


def sigmoid(x: TensorLike) -> Tensor:
    """``1 / (1 + exp(-x))``."""
    return emit(ir.SigmoidOpIr, (x,))[0]


def silu(x: TensorLike) -> Tensor:
    """``x * sigmoid(x)``."""
    return emit(ir.SiluOpIr, (x,))[0]


def leaky_relu(x: TensorLike, negative_slope: float = 0.01) -> Tensor:
    """``x`` where it is positive, else ``x * negative_slope``."""
    return emit(ir.LeakyReluOpIr, (x,), negative_slope)[0]


def gelu(x: TensorLike, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """``x`` times the standard normal CDF of ``x``, or with ``approximate="tanh"`` the usual approximation."""
    return emit(ir.GeluOpIr, (x,), approximate)[0]


def softmax(x: TensorLike, dim: int = -1) -> Tensor:
    """``exp(x)``, scaled to sum to 1 along ``dim``."""
    return emit(ir.SoftmaxOpIr, (x,), dim)[0]


def log_softmax(x: TensorLike, dim: int = -1) -> Tensor:
    """The logarithm of ``softmax``, without its underflow."""
    return emit(ir.LogSoftmaxOpIr, (x,), dim)[0]
