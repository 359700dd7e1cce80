"""Ops that only training needs."""

import torch
from torch import Tensor

import ir
from runners.torch.activation import log_softmax
from runners.torch.faults import in_range
from runners.torch.table import kernel


@kernel(ir.CrossEntropyOpIr)
def cross_entropy(op: ir.CrossEntropyOpIr, x: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    """PyTorch's own reads a count back to the host when it smooths labels."""
    nll = -log_softmax(x, op.class_axis).movedim(op.class_axis, -1)  # Negative log-likelihoods.
    classes, smoothing = nll.shape[-1], op.label_smoothing
    if weight is not None:
        nll = nll * weight
    count: Tensor | int
    if op.target.dtype.is_float:
        losses = (nll * (target.movedim(op.class_axis, -1) * (1 - smoothing) + smoothing / classes)).sum(-1)
        count = losses.numel()
    else:
        counted = target.long() != op.ignore_index
        target = in_range(op, target * counted, classes)
        losses = nll.gather(-1, target.unsqueeze(-1)).squeeze(-1)
        if smoothing:
            losses = losses * (1 - smoothing) + nll.mean(-1) * smoothing
        losses = torch.where(counted, losses, 0)
        count = (counted if weight is None else weight.gather(0, target.reshape(-1)) * counted.reshape(-1)).sum()
    if op.reduction == "none":
        return losses
    return losses.sum() / count if op.reduction == "mean" else losses.sum()
