"""The CTC loss and its gradient. Log-probabilities grow with the steps, so they are summed in f64."""

from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from runners.errors import ExecutionError
from runners.numpy.indexing import check_range
from runners.numpy.table import kernel


class _Lattice:
    """The states of each target at each step."""

    def __init__(
        self, blank: int, log_probs: Array, targets: Array, input_lengths: Array | None, target_lengths: Array | None
    ) -> None:
        (steps, batch, classes), width = log_probs.shape, targets.shape[1]
        self.lengths = _lengths("target_lengths", target_lengths, batch, width)
        self.live = (np.arange(steps)[:, None] < _lengths("input_lengths", input_lengths, batch, steps))[..., None]
        self.labels = np.full((batch, 2 * width + 1), blank)
        np.copyto(self.labels[:, 1::2], targets, where=np.arange(width) < self.lengths[:, None])
        check_range(self.labels, classes)
        self.emissions = np.take_along_axis(log_probs, self.labels[None], 2).astype(np.float64)
        self._skips = np.where(self.labels[:, 2:] == self.labels[:, :-2], -np.inf, 0)

    def forward(self) -> tuple[Array, Array]:
        """The log-probability of arriving at each state at each step, and that of each whole target."""
        arrivals, ends = self._walk(np.zeros_like(self.lengths), 1)
        return arrivals, ends[np.arange(len(ends)), 2 * self.lengths]

    def backward(self) -> Array:
        """The log-probability of going on from each state at each step to the end."""
        return self._walk(2 * self.lengths, -1)[0]

    def _walk(self, start: Array, order: int) -> tuple[Array, Array]:
        """Backwards, the steps and the states are both mirrored."""
        emissions, live, skips = self.emissions[::order, :, ::order], self.live[::order], self._skips[:, ::order]
        paths = np.where(np.arange(self.labels.shape[1]) == start[:, None], 0, -np.inf)[:, ::order]
        arrivals = np.empty(emissions.shape)
        for step in range(len(arrivals) if arrivals.size else 0):
            arrivals[step] = _advanced(paths, skips)
            paths = np.where(live[step], arrivals[step] + emissions[step], paths)
        return arrivals[::order, :, ::order], _advanced(paths, skips)[:, ::order]


def _advanced(paths: Array, skips: Array) -> Array:
    """A path stays in its state, goes to the next, or skips a blank between different labels."""
    out = paths.copy()
    np.logaddexp(out[:, 1:], paths[:, :-1], out=out[:, 1:])
    np.logaddexp(out[:, 2:], paths[:, :-2] + skips, out=out[:, 2:])
    return out


def _lengths(name: str, given: Array | None, batch: int, most: int) -> Array:
    lengths = np.full(batch, most) if given is None else given.astype(np.int64)
    if (wrong := lengths[(lengths < 0) | (lengths > most)]).size:
        raise ExecutionError(f"{name} has {wrong[0]}, but must be from 0 to {most}")
    return lengths


@kernel(ir.CtcLossOpIr)
def ctc_loss(op: ir.CtcLossOpIr, log_probs: Array, targets: Array, *lengths: Array | None) -> Any:
    lattice = _Lattice(op.blank, log_probs, targets, *lengths)
    losses = 0 - lattice.forward()[1]
    if op.zero_infinity:
        losses[losses == np.inf] = 0
    if op.reduction == "mean":
        losses /= np.maximum(lattice.lengths, 1)
        return np.asarray(losses.sum() / len(losses), log_probs.dtype)
    return np.asarray(losses.sum() if op.reduction == "sum" else losses, log_probs.dtype)


@kernel(ir.CtcLossBackwardOpIr)
def ctc_loss_backward(
    op: ir.CtcLossBackwardOpIr,
    log_probs: Array,
    targets: Array,
    input_lengths: Array | None,
    target_lengths: Array | None,
    output_grad: Array,
) -> Array:
    lattice = _Lattice(op.blank, log_probs, targets, input_lengths, target_lengths)
    (steps, batch, classes), (visits, totals) = log_probs.shape, lattice.forward()
    is_impossible = totals == -np.inf
    visits += lattice.emissions
    visits += lattice.backward()
    visits -= np.where(is_impossible, 0, totals)[:, None]
    places = np.arange(steps * batch).reshape(steps, batch, 1) * classes + lattice.labels
    shares = np.bincount(places.ravel(), np.exp(visits, out=visits).ravel(), log_probs.size).reshape(log_probs.shape)
    scale = output_grad / (np.maximum(lattice.lengths, 1) * batch) if op.reduction == "mean" else output_grad
    scale = np.where(is_impossible, 0 if op.zero_infinity else np.nan, -scale)
    return np.where(lattice.live, shares.astype(log_probs.dtype) * scale[:, None].astype(log_probs.dtype), 0)
