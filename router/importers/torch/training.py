"""Losses."""

from typing import Any

from ir import SubOpIr
from ir.ops import check
from router import ops
from router.importers.torch.table import Call, cast, rule
from router.shorthands import expand
from router.tensor import Tensor

REDUCTIONS: tuple[Any, ...] = ("none", "mean", "sum")


def _wide(call: Call, *values: Tensor | None) -> list[Any]:
    return [cast(value, call.dtype.compute) for value in values]


@rule("mse_loss")
def _mse_loss(call: Call, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    shape = check.broadcast(SubOpIr, x=x.shape, target=target.shape)
    return ops.mse_loss(*(expand(one, shape) for one in _wide(call, x, target)), reduction=REDUCTIONS[reduction])


@rule("binary_cross_entropy")
def _binary_cross_entropy(call: Call, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    return ops.binary_cross_entropy(*_wide(call, x, target, weight), reduction=REDUCTIONS[reduction])


@rule("binary_cross_entropy_with_logits")
def _with_logits(
    call: Call, x: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Tensor:
    x, target, weight, pos_weight = _wide(call, x, target, weight, pos_weight)
    return ops.binary_cross_entropy_with_logits(
        x, target, weight, reduction=REDUCTIONS[reduction], pos_weight=pos_weight
    )
