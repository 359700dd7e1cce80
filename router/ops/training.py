"""Ops that only training needs."""

from typing import Literal

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


def cross_entropy(
    x: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits ``[batch, classes, ...]`` or ``[classes]`` against class indices or probabilities."""
    return emit(ir.CrossEntropyOpIr, (x, target, weight), ignore_index, reduction, label_smoothing)[0]


def stop_gradient(x: TensorLike) -> Tensor:
    """``x`` itself, which gradients treat as a constant."""
    return emit(ir.StopGradientOpIr, (x,))[0]
