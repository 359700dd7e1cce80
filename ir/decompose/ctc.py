"""The CTC loss and its gradient, step by step. Log-probabilities grow with the steps, so they are summed in f64."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.scan import Scan, Tensors, unrolled
from ir.decompose.table import decomposition
from ir.dtype import DType
from ir.tensor import TensorIr


class _Lattice:
    """The states of each target at each step."""

    def __init__(self, b: Builder, op: ops.CtcLossOpIr | ops.CtcLossBackwardOpIr, scan: Scan) -> None:
        (steps, batch, _), width = op.paths_shape, op.targets.shape[1]
        self._b, self._scan = b, scan
        self.lengths = _lengths(b, op.target_lengths, batch, width)
        times = b.reshape(b.arange(steps), (steps, 1, 1))
        self.live = b(ops.LessOpIr, times, _lengths(b, op.input_lengths, batch, steps))
        used = b(ops.LessOpIr, b.arange(width), self.lengths)
        targets = b.reshape(b(ops.WhereOpIr, used, b.cast(op.targets, DType.I64), op.blank), (batch, width, 1))
        pairs = b.reshape(b(ops.PadOpIr, targets, [(0, 0), (0, 0), (1, 0)], "constant", op.blank), (batch, 2 * width))
        self._labels = b(ops.PadOpIr, pairs, [(0, 0), (0, 1)], "constant", op.blank)
        self.labels = b(ops.ExpandOpIr, self._labels, op.paths_shape)
        self.emissions = b.cast(b(ops.GatherOpIr, op.log_probs, self.labels, 2), DType.F64)

    def forward(self) -> tuple[TensorIr, TensorIr]:
        """The log-probability of arriving at each state at each step, and that of each whole target, as a column."""
        b = self._b
        arrivals, ends = self._walk(b.zeros(self.lengths), reverse=False)
        return arrivals, b(ops.GatherOpIr, ends, b.mul(self.lengths, 2), 1)

    def backward(self) -> TensorIr:
        """The log-probability of going on from each state at each step to the end."""
        return self._walk(self._b.mul(self.lengths, 2), reverse=True)[0]

    def _walk(self, start: TensorIr, *, reverse: bool) -> tuple[TensorIr, TensorIr]:
        b, states = self._b, self._labels.shape[1]

        def neighbours(x: TensorIr, fill: float) -> list[TensorIr]:
            """For each state, the one that a path is in one state earlier, and two."""
            padded = b(ops.PadOpIr, x, [(0, 0), (0, 2) if reverse else (2, 0)], "constant", fill)
            return [b(ops.SliceOpIr, padded, 1, first, first + states, 1) for first in (1, 2 * reverse)]

        def advanced(paths: TensorIr) -> TensorIr:
            """A path stays in its state, goes to the next, or skips a blank between different labels."""
            near, far = neighbours(paths, -math.inf)
            return _log_sum(b, b(ops.StackOpIr, [paths, near, b.add(far, skips)], 0))

        def step(state: Tensors, *elements: TensorIr) -> Tensors:
            (emissions, is_live), arrivals = elements, advanced(state[1])
            return arrivals, b(ops.WhereOpIr, is_live, b.add(arrivals, emissions), state[1])

        skips = _log_of(b, b(ops.NotEqualOpIr, self._labels, neighbours(self._labels, 0)[1]))
        first = _log_of(b, b(ops.EqualOpIr, b.arange(states), start))
        arrivals, _, last = self._scan(b, step, [first, first], [self.emissions, self.live], reverse)
        return arrivals, advanced(last)


def _lengths(b: Builder, given: TensorIr | None, batch: int, most: int) -> TensorIr:
    """A column of i64. Looking each length up makes one that is out of range fail."""
    if given is None:
        return b(ops.FullOpIr, (batch, 1), most, DType.I64)
    return b.reshape(b(ops.IndexSelectOpIr, b.arange(most + 1), given, 0), (batch, 1))


def _log_of(b: Builder, flags: TensorIr) -> TensorIr:
    return b(ops.LogOpIr, b.cast(flags, DType.F64))


def _log_sum(b: Builder, terms: TensorIr) -> TensorIr:
    """``logsumexp`` along the first axis, whose gradient has no NaN where all terms are -inf."""
    most = b(ops.MaxOpIr, terms, 0, False)
    shifted = b(ops.WhereOpIr, b(ops.EqualOpIr, most, -math.inf), 0, b(ops.SubOpIr, terms, most))
    return b.add(b(ops.LogOpIr, b.sum(b(ops.ExpOpIr, shifted), (0,))), most)


def _counts(b: Builder, lattice: _Lattice) -> TensorIr:
    """What a mean divides each loss by."""
    return b(ops.MaximumOpIr, b.cast(lattice.lengths, DType.F64), 1)


@decomposition(ops.CtcLossOpIr)
def ctc_loss(b: Builder, op: ops.CtcLossOpIr, scan: Scan = unrolled) -> Tensors:
    lattice = _Lattice(b, op, scan)
    losses = b(ops.SubOpIr, 0, lattice.forward()[1])
    if op.zero_infinity:
        losses = b(ops.WhereOpIr, b(ops.EqualOpIr, losses, math.inf), 0, losses)
    if op.reduction == "none":
        return [b.reshape(losses, op.out.shape)]
    if op.reduction == "sum":
        return [b.sum(losses, (0, 1))]
    return [b(ops.MeanOpIr, b(ops.DivOpIr, losses, _counts(b, lattice)), None, False)]


@decomposition(ops.CtcLossBackwardOpIr)
def ctc_loss_backward(b: Builder, op: ops.CtcLossBackwardOpIr, scan: Scan = unrolled) -> Tensors:
    lattice = _Lattice(b, op, scan)
    arrivals, totals = lattice.forward()
    is_impossible = b(ops.EqualOpIr, totals, -math.inf)
    through = b.add(b.add(arrivals, lattice.emissions), lattice.backward())
    visits = b(ops.SubOpIr, through, b(ops.WhereOpIr, is_impossible, 0, totals))
    visits = b.cast(b(ops.ExpOpIr, b(ops.WhereOpIr, lattice.live, visits, -math.inf)), op.out.dtype)
    shares = b(ops.ScatterAddOpIr, b.zeros(op.log_probs), lattice.labels, visits, 2)
    scale = b.reshape(b(ops.NegOpIr, op.output_grad), (op.output_grad.size, 1))
    if op.reduction == "mean":
        scale = b(ops.DivOpIr, scale, b.cast(b.mul(_counts(b, lattice), totals.shape[0]), scale.dtype))
    scale = b(ops.WhereOpIr, is_impossible, 0 if op.zero_infinity else math.nan, scale)
    return [b(ops.WhereOpIr, lattice.live, b.mul(shares, scale), 0)]
