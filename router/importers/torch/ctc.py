"""The CTC loss.

PyTorch cannot trace its own op, whose second result has a size that depends on data. So it is traced as one of ours.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from router import ops
from router.gradients.transform import vjp
from router.importers.torch.table import Call, arange, constant, rule
from router.importers.torch.training import REDUCTIONS
from router.shorthands import reshape, wide
from router.tensor import Tensor


@torch.library.custom_op("opstream::traced_ctc_loss", mutates_args=())
def _traced(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: torch.Tensor,
    target_lengths: torch.Tensor,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> torch.Tensor:
    return functional.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)


@_traced.register_fake
def _(log_probs: torch.Tensor, *arguments: Any) -> torch.Tensor:
    return log_probs.new_empty(log_probs.shape[1:2] if arguments[4] == "none" else ())


def traced_ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str | int = "mean",
    zero_infinity: bool = False,
) -> torch.Tensor:
    """What to trace in place of ``functional.ctc_loss``, and of ``torch.ctc_loss``, which numbers the reductions."""

    def vector(lengths: Any) -> torch.Tensor:
        """The numbers in a list may be named sizes."""
        if isinstance(lengths, torch.Tensor):
            return lengths
        return torch.stack([torch.full((), one, dtype=torch.int64) for one in lengths])

    is_batch, name = log_probs.ndim != 2, reduction if isinstance(reduction, str) else REDUCTIONS[reduction]
    lengths = vector(input_lengths), vector(target_lengths)
    loss: torch.Tensor = _traced(
        log_probs if is_batch else log_probs[:, None], targets, *lengths, blank, name, zero_infinity
    )
    return loss if is_batch else loss.reshape(())


@rule("traced_ctc_loss")
def _loss(call: Call, log_probs: Tensor, targets: Tensor, *rest: Any) -> Tensor:
    *lengths, blank, reduction, zero_infinity = rest
    labels = ops.cast(targets, "i64") if targets.dtype.is_float else targets
    options = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    return ops.ctc_loss(log_probs, labels, *map(_tensor, lengths), **options)


def _tensor(lengths: Tensor | Sequence[int]) -> Tensor:
    return reshape(lengths, (lengths.size,)) if isinstance(lengths, Tensor) else constant(np.array(lengths, np.int64))


@rule("_ctc_loss")
def _kernel(call: Call, *arguments: Any) -> tuple[Tensor, None]:
    """It leaves infinite losses to its caller. Its second result is only for its backward, whose rule does without."""
    return _loss(call, *arguments[:5], "none", False), None


@rule("_ctc_loss_backward")
def _kernel_backward(call: Call, grad: Tensor, log_probs: Tensor, targets: Tensor, *rest: Any) -> Tensor:
    """PyTorch adds a term that a ``log_softmax`` before the loss cancels, and gives NaN for a probability of zero."""
    input_lengths, target_lengths, losses, _, blank, zero_infinity = rest
    grad, log_probs, input_lengths = wide(grad), wide(log_probs), _tensor(input_lengths)
    rest = targets, input_lengths, target_lengths, blank, "none", zero_infinity
    (exact,) = vjp(lambda x: _loss(call, x, *rest), [log_probs], grad)
    counts = arange(log_probs.shape[0])[:, None] < ops.cast(input_lengths, "i64")
    counts = counts & (losses != math.inf) if zero_infinity else counts
    added = ops.where(log_probs == -math.inf, math.nan, ops.exp(log_probs) * grad[:, None])
    return exact + ops.where(counts[..., None], added, 0)
