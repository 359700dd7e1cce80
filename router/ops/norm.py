"""Normalisations."""

import ir
from ir.options import Sizes
from router.emit import emit
from router.tensor import Tensor, TensorLike


def batch_norm(
    x: TensorLike, gamma: TensorLike, beta: TensorLike, mean: TensorLike, variance: TensorLike, *, epsilon: float = 1e-5
) -> Tensor:
    """Normalises each channel of ``[batch, channels, ...]`` with the statistics given, which it never updates."""
    return emit(ir.BatchNormOpIr, (x, gamma, beta, mean, variance), epsilon)[0]


def layer_norm(x: TensorLike, gamma: TensorLike, beta: TensorLike | None = None, *, epsilon: float = 1e-5) -> Tensor:
    """Normalises the last axis to mean 0 and variance 1, then scales by ``gamma`` and shifts by ``beta``."""
    return emit(ir.LayerNormOpIr, (x, gamma, beta), epsilon)[0]


def rms_norm(
    x: TensorLike, normalized_shape: Sizes, weight: TensorLike | None = None, eps: float | None = None
) -> Tensor:
    """``x / sqrt(mean(x * x) + eps) * weight``, over the last axes, whose sizes are ``normalized_shape``."""
    return emit(ir.RmsNormOpIr, (x, weight), normalized_shape, eps)[0]


def group_norm(
    x: TensorLike, num_groups: int, weight: TensorLike | None = None, bias: TensorLike | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each sample's groups of channels to mean 0 and variance 1, then scales and shifts each channel."""
    return emit(ir.GroupNormOpIr, (x, weight, bias), num_groups, eps)[0]
