"""A loop over the first axis of some tensors, for the decompositions of ops that go step by step."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from ir import ops
from ir.builder import Builder
from ir.dim import dims_in
from ir.errors import UnsupportedOpError
from ir.ops.shape import MAX_PARTS
from ir.tensor import TensorIr

Tensors: TypeAlias = Sequence[TensorIr]


class Step(Protocol):
    """Maps the state, and one element of each sequence, to the next state."""

    def __call__(self, state: Tensors, /, *elements: TensorIr) -> Tensors: ...


class Scan(Protocol):
    """Gives the first tensor of each step's new state, stacked in the sequences' order, and then the last state."""

    def __call__(self, b: Builder, step: Step, state: Tensors, sequences: Tensors, reverse: bool, /) -> Tensors: ...


def unrolled(b: Builder, step: Step, state: Tensors, sequences: Tensors, reverse: bool) -> Tensors:
    """The ``Scan`` that repeats the ops of a step, for which the steps must be a number."""
    steps, order = sequences[0].shape[0], -1 if reverse else 1
    if names := dims_in(steps):
        raise UnsupportedOpError(f"its steps cannot be unrolled without a number for {' and '.join(names)}")
    if steps > MAX_PARTS:
        raise UnsupportedOpError(f"its {steps} steps are more than the {MAX_PARTS} that can be unrolled")
    if not steps:
        return b(ops.FullOpIr, (0, *state[0].shape), 0, state[0].dtype), *state
    history = []
    for parts in list(zip(*(b.many(ops.SplitOpIr, x, 1, 0) for x in sequences), strict=True))[::order]:
        state = step(state, *(b.reshape(part, part.shape[1:]) for part in parts))
        history.append(state[0])
    return b(ops.StackOpIr, history[::order], 0), *state
