"""Ops that only training needs."""

from collections.abc import Callable
from typing import Literal

import ir
from ir.ops import check
from router import shorthands
from router.composite import Composite
from router.emit import emit
from router.ops.logic import where
from router.tensor import Tensor, TensorLike

_LEAST_LOG, _LEAST_VARIANCE = -100, 1e-12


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


def mse_loss(x: TensorLike, target: TensorLike, *, reduction: Literal["mean", "sum", "none"] = "mean") -> Tensor:
    """The squared differences of two tensors of one shape."""
    return _loss("mse_loss", _squared_error, reduction, x, target)


def binary_cross_entropy(
    x: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor:
    """The loss of probabilities against ones of the same shape. It is at most 100, and NaN outside ``[0, 1]``."""
    return _loss("binary_cross_entropy", _entropy_of_probabilities, reduction, x, target, weight=weight)


def binary_cross_entropy_with_logits(
    x: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """``binary_cross_entropy`` of ``sigmoid(x)``, without its rounding. ``pos_weight`` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    return _loss(name, _entropy_of_logits, reduction, x, target, weight=weight, pos_weight=pos_weight)


def _loss(
    name: str,
    losses: Callable[..., Tensor],
    reduction: str,
    x: TensorLike,
    target: TensorLike,
    **weights: TensorLike | None,
) -> Tensor:
    """Checks the arguments, and reduces what ``losses`` gives for each element in the compute type."""
    call, given = Composite(name), {key: weight for key, weight in weights.items() if weight is not None}
    check.choice(call, "reduction", reduction, ("mean", "sum", "none"))
    x, target, *found = call.alike(check.FLOATS, x=x, target=target, **given)
    call.check_same_shape(x=x, target=target)
    call.check_broadcasts(x, **dict(zip(given, found, strict=True)))
    factors = dict(zip(given, map(shorthands.wide, found), strict=True))
    weight = factors.pop("weight", None)
    each = losses(shorthands.wide(x), shorthands.wide(target), **factors)
    each = shorthands.expand(each if weight is None else each * weight, x.shape)
    return shorthands.cast(each if reduction == "none" else each.mean() if reduction == "mean" else each.sum(), x.dtype)


def _squared_error(x: Tensor, target: Tensor) -> Tensor:
    return (x - target) ** 2


def _entropy_of_probabilities(x: Tensor, target: Tensor) -> Tensor:
    """At 0 and 1, PyTorch bounds the logarithms and the slope, each in its own way."""

    def entropy(p: Tensor) -> Tensor:
        return (target - 1) * (-p).log1p().clamp(_LEAST_LOG) - target * p.log().clamp(_LEAST_LOG)

    fixed, at_edge = stop_gradient(x), x * (1 - x) < _LEAST_VARIANCE
    tangent = where(at_edge, (x - fixed) * (fixed - stop_gradient(target)) / _LEAST_VARIANCE, 0)
    return entropy(where(at_edge, fixed, x)) + tangent


def _entropy_of_logits(x: Tensor, target: Tensor, pos_weight: Tensor | None = None) -> Tensor:
    positive = target if pos_weight is None else target * pos_weight
    return (target - 1) * (-x).log_sigmoid() - positive * x.log_sigmoid()


def stop_gradient(x: TensorLike) -> Tensor:
    """``x`` itself, which gradients treat as a constant."""
    return emit(ir.StopGradientOpIr, (x,))[0]
