"""Connectionist temporal classification."""

from typing import Annotated, Self

import attrs

from ir.dim import surely
from ir.ops import check
from ir.ops.stepwise import Stepwise
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr


@attrs.frozen
class Aligning(Stepwise):
    """An op that sums over all alignments of ``targets`` with the steps of ``log_probs``.

    An alignment is a path through *states*: the labels of a target, with a blank before, between and after them.
    """

    log_probs: TensorIr
    targets: TensorIr
    input_lengths: TensorIr | None
    target_lengths: TensorIr | None

    @property
    def paths_shape(self) -> Shape:
        """``[steps, batch, states]``."""
        return (*self.log_probs.shape[:2], 2 * self.targets.shape[1] + 1)

    @property
    def flops(self) -> int:
        steps, batch, states = self.paths_shape
        return 10 * steps * batch * states

    def _intermediate_size(self) -> int:
        steps, batch, states = self.paths_shape
        return 4 * (steps + 4) * batch * states


def _infer(
    op: check.Op,
    log_probs: TensorIr,
    targets: TensorIr,
    input_lengths: TensorIr | None,
    target_lengths: TensorIr | None,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> tuple[tuple[int, str, bool], Shape]:
    """The checked options, and the shape of the loss."""
    check.dtypes(op, check.FLOATS, log_probs=log_probs)
    check.rank(op, "log_probs", log_probs, 3, "[steps, batch, classes]")
    _, batch, classes = log_probs.shape
    dtype = check.dtypes(op, check.INTEGERS, targets=targets)
    check.rank(op, "targets", targets, 2, "[batch, labels]")
    check.exactly(op, "targets", targets, dtype, (batch, targets.shape[1]))
    for name, lengths in (("input_lengths", input_lengths), ("target_lengths", target_lengths)):
        if lengths is not None:
            check.exactly(op, name, lengths, check.dtypes(op, check.INTEGERS, **{name: lengths}), (batch,))
    if surely((blank := check.size(op, "blank", blank, 0)) >= classes):
        raise op.invalid(f"blank {blank} is not among the {classes} classes of log_probs {log_probs}")
    reduction = check.choice(op, "reduction", reduction, ("mean", "sum", "none"))
    return (blank, reduction, check.flag(op, "zero_infinity", zero_infinity)), (batch,) if reduction == "none" else ()


@attrs.frozen
class CtcLossOpIr(Aligning):
    """The negative log-likelihood of each target, over all its alignments."""

    blank: Annotated[int, Default(0)]
    reduction: Annotated[str, Default("mean")]
    zero_infinity: Annotated[bool, Default(False)]
    out: Output

    @classmethod
    def create(
        cls,
        log_probs: TensorIr,
        targets: TensorIr,
        input_lengths: TensorIr | None,
        target_lengths: TensorIr | None,
        blank: int,
        reduction: str,
        zero_infinity: bool,
        new: NewHandle,
    ) -> Self:
        operands = log_probs, targets, input_lengths, target_lengths
        options, shape = _infer(cls, *operands, blank, reduction, zero_infinity)
        return cls(*operands, *options, TensorIr(new(), shape, log_probs.dtype))


@attrs.frozen
class CtcLossBackwardOpIr(Aligning):
    """The gradient of ``ctc_loss`` for ``log_probs``, whether or not those are normalised."""

    output_grad: TensorIr
    blank: Annotated[int, Default(0)]
    reduction: Annotated[str, Default("mean")]
    zero_infinity: Annotated[bool, Default(False)]
    out: Output

    @classmethod
    def create(
        cls,
        log_probs: TensorIr,
        targets: TensorIr,
        input_lengths: TensorIr | None,
        target_lengths: TensorIr | None,
        output_grad: TensorIr,
        blank: int,
        reduction: str,
        zero_infinity: bool,
        new: NewHandle,
    ) -> Self:
        operands = log_probs, targets, input_lengths, target_lengths
        options, shape = _infer(cls, *operands, blank, reduction, zero_infinity)
        check.exactly(cls, "output_grad", output_grad, log_probs.dtype, shape)
        return cls(*operands, output_grad, *options, check.like(log_probs, new))
