"""Normalisations."""

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike

__all__ = ["batch_norm", "layer_norm"]


def batch_norm(
    x: TensorLike, gamma: TensorLike, beta: TensorLike, mean: TensorLike, variance: TensorLike, *, epsilon: float = 1e-5
) -> Tensor:
    """Normalises each channel of ``[batch, channels, ...]`` with the statistics given, which it never updates."""
    return emit(ir.BatchNormOpIr, (x, gamma, beta, mean, variance), epsilon)[0]


def layer_norm(x: TensorLike, gamma: TensorLike, beta: TensorLike | None = None, *, epsilon: float = 1e-5) -> Tensor:
    """Brings the last axis to mean 0 and variance 1, then scales by ``gamma`` and shifts by ``beta``."""
    return emit(ir.LayerNormOpIr, (x, gamma, beta), epsilon)[0]
