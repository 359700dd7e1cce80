"""Cross entropy by log_softmax and gather."""

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dim import Dim
from ir.dtype import DType
from ir.tensor import TensorIr


@decomposition(ops.CrossEntropyOpIr)
def cross_entropy(b: Builder, op: ops.CrossEntropyOpIr) -> TensorIr:
    axis, smoothing = op.class_axis, op.label_smoothing
    weight = op.weight and b.reshape(op.weight, op.weight.shape + (1,) * (op.x.ndim - axis - 1))
    nll = b.mul(b(ops.NegOpIr, b(ops.LogSoftmaxOpIr, op.x, axis)), weight)  # Negative log-likelihoods.
    count: TensorIr | int
    if op.target.dtype.is_float:
        classes = op.x.shape[axis]
        share = b(ops.DivOpIr, b.number(smoothing, nll), classes) if type(classes) is Dim else smoothing / classes
        losses = b.sum(b.mul(nll, b.add(b.mul(op.target, 1 - smoothing), share)), (axis,))
        count = losses.size
    else:
        losses, count = _of_indices(b, op, nll)
    if op.reduction == "none":
        return losses
    total = b(ops.SumOpIr, losses, None, False)
    return b(ops.DivOpIr, total, count) if op.reduction == "mean" else total


def _of_indices(b: Builder, op: ops.CrossEntropyOpIr, nll: TensorIr) -> tuple[TensorIr, TensorIr]:
    """The loss of each sample, and the total weight of those that are not ignored."""
    axis, target = op.class_axis, b.cast(op.target, DType.I64)
    counted = b(ops.NotEqualOpIr, target, op.ignore_index)
    target = b(ops.WhereOpIr, counted, target, 0)
    losses = b.reshape(b(ops.GatherOpIr, nll, b(ops.UnsqueezeOpIr, target, axis), axis), target.shape)
    if smoothing := op.label_smoothing:
        losses = b.add(b.mul(losses, 1 - smoothing), b.mul(b(ops.MeanOpIr, nll, axis, False), smoothing))
    sample_weights = b.cast(counted, op.x.dtype)
    if op.weight:
        weights = b(ops.IndexSelectOpIr, op.weight, b.reshape(target, (target.size,)), 0)
        sample_weights = b.mul(sample_weights, b.reshape(weights, target.shape))
    return b(ops.WhereOpIr, counted, losses, 0), b(ops.SumOpIr, sample_weights, None, False)
