"""Decompositions of the losses for which PyTorch's own have another gradient than the op.

Each takes the arguments of its op's schema.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_NONE, _MEAN = 0, 1
_LEAST_LOG, _LEAST_VARIANCE = -100, 1e-12


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(1, -1)


def _reduced(losses: Tensor, reduction: int, dtype: torch.dtype) -> Tensor:
    return (losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()).to(dtype)


def _binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN) -> Tensor:
    """At 0 and 1, PyTorch bounds the logarithms and the slope, each in its own way."""
    p, target = _wide(x), _wide(target)

    def entropy(p: Tensor) -> Tensor:
        return (target - 1) * (-p).log1p().clamp(min=_LEAST_LOG) - target * p.log().clamp(min=_LEAST_LOG)

    fixed, at_edge = p.detach(), p * (1 - p) < _LEAST_VARIANCE
    tangent = entropy(fixed) + (p - fixed) * (fixed - target.detach()) / _LEAST_VARIANCE
    losses = torch.where(at_edge, tangent, entropy(torch.where(at_edge, 0.5, p)))
    return _reduced(losses if weight is None else losses * weight, reduction, x.dtype)


def _multi_margin(
    x: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    rows, labels = _rows(_wide(x)), target.reshape(-1, 1)
    hinges = (margin - rows.gather(1, labels) + rows).relu() ** p
    hinges = hinges if weight is None else hinges * weight[labels]
    losses = hinges.masked_fill(torch.arange(rows.shape[1], device=x.device) == labels, 0).mean(1)
    return _reduced(losses.reshape(target.shape), reduction, x.dtype)


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    """A row of ``target`` lists classes up to its first -1."""
    rows, labels = _rows(_wide(x)), _rows(target)
    listed = (labels < 0).cumsum(1) == 0
    labels = labels.masked_fill(~listed, 0)
    is_target = ((labels[..., None] == torch.arange(rows.shape[1], device=x.device)) & listed[..., None]).any(1)
    hinges = (1 - rows.gather(1, labels)[..., None] + rows[:, None]).relu()
    losses = hinges.masked_fill(~listed[..., None] | is_target[:, None], 0).sum(1).mean(1)
    return _reduced(losses.reshape(x.shape[:-1]), reduction, x.dtype)


_LOSSES: dict[Any, Callable[..., Any]] = {
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.multi_margin_loss.default: _multi_margin,
    aten.multilabel_margin_loss.default: _multilabel_margin,
}


def replace_losses(graph: torch.fx.Graph) -> None:
    """In a graph that is yet to be decomposed. For some of them, export ignores an entry in its table."""
    for node in graph.nodes:
        node.target = _LOSSES.get(node.target, node.target)
