"""The fused optimisers, whose rules are for one parameter, and the loss scaling of mixed precision."""

import math
from typing import Any

from router import ops
from router.importers import formulas
from router.importers.torch.table import Call, cast, rule
from router.shorthands import reshape, wide
from router.tensor import Tensor


def _number(value: Any, like: Tensor) -> Any:
    """A number, or a tensor of one element, to compute with ``like``."""
    return cast(reshape(value, ()), like.dtype.compute) if isinstance(value, Tensor) else value


def _unscaled(grad: Tensor, scale: Tensor | None) -> Any:
    return wide(grad) if scale is None else wide(grad) / _number(scale, grad)


def _unless(overflowed: Tensor | None, old: list[Any], new: list[Any]) -> tuple[Tensor, ...]:
    """The new value of each tensor that is present. A step whose gradients overflowed changes nothing."""
    pairs = [(before, cast(after, before.dtype)) for before, after in zip(old, new, strict=True) if before is not None]
    if overflowed is None:
        return tuple(after for _, after in pairs)
    return tuple(ops.where(reshape(overflowed, ()) == 1, before, after) for before, after in pairs)


@rule("_fused_adam_ _fused_adamw_")
def _adam(call: Call, *arguments: Any) -> tuple[Tensor, ...]:
    *old, step, rate, beta1, beta2, decay, eps, amsgrad, maximize, scale, overflowed = arguments
    weight, grad, mean, square, highest = map(wide, old)
    rate, step, grad = _number(rate, weight), _number(step, weight), _unscaled(grad, scale)
    slope = -grad if maximize else grad
    if decay and "adamw" in call.name:
        weight = weight * (1 - rate * decay)
    elif decay:
        slope = slope + weight * decay
    mean, square = mean + (slope - mean) * (1 - beta1), square * beta2 + slope * slope * (1 - beta2)
    highest = ops.maximum(highest, square) if amsgrad else highest
    size = ops.sqrt(highest if amsgrad else square) / ops.sqrt(_correction(beta2, step)) + eps
    weight = weight - mean * (rate / _correction(beta1, step)) / size
    return _unless(overflowed, old, [weight, grad, mean, square, highest])


def _correction(beta: float, step: Tensor) -> Any:
    """``1 - beta ** step``, which in f32 would lose most of its digits."""
    return -formulas.expm1(step * math.log(beta)) if beta else ops.ones_like(step)


@rule("_fused_sgd_")
def _sgd(call: Call, *arguments: Any) -> tuple[Tensor, ...]:
    *old, decay, momentum, rate, dampening, nesterov, maximize, is_first, scale, overflowed = arguments
    weight, grad, velocity = wide(old[0]), _unscaled(old[1], scale), wide(old[2])
    slope = -grad if maximize else grad
    slope = slope + weight * decay if decay else slope
    if velocity is not None:
        velocity = slope if is_first else velocity * momentum + slope * (1 - dampening)
        slope = slope + velocity * momentum if nesterov else velocity
    return _unless(overflowed, old, [weight - slope * _number(rate, weight), grad, velocity])


@rule("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(call: Call, grads: list[Tensor], overflowed: Tensor, factor: Tensor) -> tuple[Tensor, ...]:
    for grad in grads:
        overflowed = ops.where(ops.all(ops.abs(grad) < math.inf), overflowed, 1)
    return (*(wide(grad) * _number(factor, grad) for grad in grads), overflowed)


@rule("_amp_update_scale_")
def _update_scale(call: Call, scale: Tensor, streak: Tensor, overflowed: Tensor, *options: float) -> Any:
    growth, backoff, interval = options
    failed, is_due = reshape(overflowed, ()) != 0, reshape(streak, ()) + 1 == interval
    grown = ops.where(is_due & (scale * growth < math.inf), scale * growth, scale)
    return ops.where(failed, scale * backoff, grown), ops.where(failed | is_due, 0, streak + 1)
