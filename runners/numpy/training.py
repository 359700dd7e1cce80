"""Ops that only training needs."""

from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.activation import softmax_along
from runners.numpy.indexing import check_range
from runners.numpy.sums import total
from runners.numpy.table import kernel


@kernel(ir.CrossEntropyOpIr)
def cross_entropy(op: ir.CrossEntropyOpIr, x: Array, target: Array, weight: Array | None) -> Any:
    nll = -softmax_along(np.moveaxis(x, op.class_axis, -1), -1, logarithm=True)  # Negative log-likelihoods.
    classes, smoothing = nll.shape[-1], op.label_smoothing
    if weight is not None:
        nll *= weight
    if op.target.dtype.is_float:
        nll *= np.moveaxis(target, op.class_axis, -1) * (1 - smoothing) + smoothing / classes
        losses = total(nll, (x.ndim - 1,))
        count = losses.size
    else:
        counted = target.astype(np.int64) != op.ignore_index
        target = np.where(counted, target, 0)
        check_range(target, classes)
        losses = np.take_along_axis(nll, target[..., None], -1)[..., 0]
        if smoothing:
            losses = losses * (1 - smoothing) + nll.mean(-1) * smoothing
        losses = np.where(counted, losses, 0)
        count = (counted if weight is None else weight[target] * counted).sum().item()
    if op.reduction == "none":
        return losses
    return losses.sum() / count if op.reduction == "mean" else losses.sum()
