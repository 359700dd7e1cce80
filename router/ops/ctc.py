"""Connectionist temporal classification."""

from typing import Any, Literal

import numpy as np

import ir
from ir import DType
from ir.dim import minimum as least_size
from ir.ops import check
from router.composite import Composite
from router.emit import emit, recorder_for
from router.tensor import Tensor, TensorLike, own_handle


def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike | None = None,
    target_lengths: TensorLike | None = None,
    *,
    blank: int = 0,
    reduction: Literal["mean", "sum", "none"] = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The connectionist temporal classification loss of log-probabilities ``[steps, batch, classes]``.

    Args:
        targets: Labels, as padded rows ``[batch, labels]``, or as one vector of all targets end to end.
        input_lengths: How many steps each sequence has. By default it has all.
        target_lengths: How many labels each target has. By default it has its whole row.
        reduction: ``"mean"`` first divides each loss by its target's length, if that is not 0.
        zero_infinity: A target that no alignment gives has a loss and a gradient of 0, in place of infinity and NaN.
    """
    if target_lengths is not None and _rank(targets) == 1 and _rank(log_probs) == 3:
        log_probs, targets, target_lengths = _as_rows(log_probs, targets, target_lengths)
    return emit(ir.CtcLossOpIr, (log_probs, targets, input_lengths, target_lengths), blank, reduction, zero_infinity)[0]


def ctc_loss_backward(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike | None = None,
    target_lengths: TensorLike | None = None,
    *,
    output_grad: TensorLike,
    blank: int = 0,
    reduction: Literal["mean", "sum", "none"] = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The gradient for ``log_probs``, given padded targets.

    PyTorch adds ``exp(log_probs)`` times the gradient of each loss, which a ``log_softmax`` before the loss cancels.
    """
    operands = log_probs, targets, input_lengths, target_lengths, output_grad
    return emit(ir.CtcLossBackwardOpIr, operands, blank, reduction, zero_infinity)[0]


def _rank(value: Any) -> int:
    return np.array(value, object).ndim if isinstance(value, list | tuple) else getattr(value, "ndim", 0)


def _as_rows(*given: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The log-probabilities, targets and lengths, with targets that lie end to end as padded rows.

    A target with more labels than there are steps has no alignment, so it is cut to one label more.
    """
    call = Composite("ctc_loss")
    recorder = recorder_for(call.name, [one for one in given if isinstance(one, Tensor)])
    log_probs, targets, lengths = (
        one if isinstance(one, Tensor) else recorder.from_operand(one, None) for one in given
    )
    call.check_dtype(check.INTEGERS, targets=targets)
    call.check_dtype(check.INTEGERS, target_lengths=lengths)
    check.rank(call, "target_lengths", own_handle(lengths), 1, "[batch]")
    lengths, most = lengths.cast(DType.I64), log_probs.shape[0] + 1
    places = log_probs.client.arange(least_size(targets.shape[0], most))
    indices = ((lengths.cumsum(0) - lengths)[:, None] + places) * (places < lengths[:, None]).cast(DType.I64)
    rows = targets.index_select(0, indices.reshape(indices.size)).reshape(indices.shape)
    return log_probs, rows, lengths.clamp(None, most)
