"""Rows for the CTC loss and its gradient."""

import math
from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.reference import functional, gradient, torch
from runners.testing.row import Arguments, Mistake, Row, Samples, bad, out_of_range, zeros


def _losses(draw: Draw) -> Samples:
    """The log-probabilities are not normalised, and what pads a target need not be a class."""

    def rows(values: Any, dtype: type = np.int64) -> Any:
        return np.resize(np.array(values, dtype), (draw.batch, *np.shape(values)[1:]))

    def sample(steps: int, targets: Any, *lengths: Any, dtype: type = np.int64) -> Arguments:
        given = zip(("targets", "input_lengths", "target_lengths"), (targets, *lengths), strict=False)
        return {"log_probs": draw(steps, draw.batch, 7)} | {name: rows(values, dtype) for name, values in given}

    yield sample(2, [[1, 2, 0], [6, 3, 0]], [2, 1], [2, 1])
    yield sample(5, [[0, 1, 0], [2, 2, 5]]) | {"blank": 6, "reduction": "sum"}
    yield sample(3, [[3, -1, -1], [99, 0, 0]], [2, 3], [1, 0], dtype=np.int32) | {"reduction": "none"}
    yield sample(3, [[4, 4, 4], [1, 2, 3]], [3, 3], dtype=np.uint8) | {"zero_infinity": True}
    yield sample(1, [[1], [2]], [0, 0], [0, 1]) | {"reduction": "none", "zero_infinity": True}
    yield sample(2, [[], []]) | {"blank": draw.size(0, 6)}
    yield sample(0, [[], []]) | {"reduction": "sum"}


def _gradients(draw: Draw) -> Samples:
    for sample in _losses(draw):
        yield sample | {"output_grad": draw(draw.batch) if sample.get("reduction") == "none" else draw()}


def _ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any = None,
    target_lengths: Any = None,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Any:
    """PyTorch's gradient holds only after a ``log_softmax``, so each step is normalised, and that is then undone."""
    losses = log_probs.new_zeros(len(targets))
    for row, target in enumerate(targets.long()):
        x = log_probs[: None if input_lengths is None else int(input_lengths[row]), row]
        labels = target[: None if target_lengths is None else int(target_lengths[row])]
        loss = torch.tensor(math.inf if len(labels) else 0.0)
        if len(x):
            loss = functional.ctc_loss(x.log_softmax(1), labels, [len(x)], [len(labels)], blank, "sum")
        if not (zero_infinity and loss == math.inf):
            losses[row] = (loss - x.logsumexp(1).sum()) / (max(len(labels), 1) if reduction == "mean" else 1)
    return losses if reduction == "none" else getattr(losses, reduction)()


_INVALID = [
    bad("rank 2", log_probs=zeros(5, 7)),
    bad("targets f32[2,3] must be an integer", targets=zeros(2, 3)),
    bad("targets is i64[3,3]", targets=zeros(3, 3, dtype="i64")),
    bad("rank 1", targets=zeros(5, dtype="i64"), target_lengths=None),
    bad("input_lengths is i64[3]", input_lengths=zeros(3, dtype="i64")),
    bad("target_lengths f32[2] must be an integer", target_lengths=zeros(2)),
    bad("blank 7", blank=7),
    bad("-1", blank=-1),
    bad("'batchmean'", reduction="batchmean"),
]
_FAULTS = [
    *out_of_range("input_lengths", 3, 2),
    *out_of_range("target_lengths", 4, 2),
    *(Mistake(str(label), {"targets": np.array([[1, label, 0], [1, 2, 3]])}) for label in (-1, 7, 2**32)),
]

ROWS = [
    Row("ctc_loss", _losses, _ctc_loss, invalid=_INVALID, faults=_FAULTS),
    Row(
        "ctc_loss_backward",
        _gradients,
        gradient(_ctc_loss, "log_probs"),
        invalid=[*_INVALID, bad("output_grad is f32[2]", output_grad=zeros(2))],
    ),
]
