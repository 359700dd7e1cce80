"""Recurrent layers."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.sums import product
from runners.numpy.table import kernel

_State: TypeAlias = tuple[Array, ...]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


@kernel(ir.RecurrentOpIr)
def recurrent(op: ir.RecurrentOpIr, x: Array, weight: Array, hidden_weight: Array, *optional: Array | None) -> _State:
    bias, hidden_bias, hidden, memory, lengths, peepholes, projection = optional
    (steps, batch, features), out = x.shape, np.empty(op.out.shape, x.dtype)
    firsts = zip((hidden, memory), op.outputs[1:], strict=False)
    state = tuple(np.zeros(last.shape, x.dtype) if first is None else first.copy() for first, last in firsts)
    if not out.size:
        return out, *state

    inputs = _affine(x.reshape(steps * batch, features), weight, bias).reshape(steps, batch, -1)
    cell = _Cell(op, hidden_weight, hidden_bias, peepholes, projection)
    advance = {"rnn": cell.rnn, "gru": cell.gru, "lstm": cell.lstm}[op.cell]
    live = None if lengths is None else (np.arange(steps)[:, None] < lengths)[..., None]
    for step in reversed(range(steps)) if op.reverse else range(steps):
        new = advance(inputs[step], state)
        state = new if live is None else tuple(np.where(live[step], *pair) for pair in zip(new, state, strict=True))
        out[step] = state[0]
    return out if live is None else np.where(live, out, 0), *state


def _affine(x: Array, weight: Array, bias: Array | None) -> Array:
    out = product(x, weight)
    if bias is not None:
        out += bias
    return out


class _Cell:
    """Each method maps a step's input, which has been through its weight, and the state to the next state."""

    def __init__(
        self, op: ir.RecurrentOpIr, weight: Array, bias: Array | None, peepholes: Array | None, projection: Array | None
    ) -> None:
        self._weight, self._bias, self._peepholes, self._projection = weight, bias, peepholes, projection
        self._activations = [_ACTIVATIONS[name] for name in op.activation_names]
        self._units, self._reset_first = op.units, op.reset_first

    def _share(self, hidden: Array, columns: slice = slice(None)) -> Array:
        """What the hidden state adds to these columns of the gates."""
        return _affine(hidden, self._weight[:, columns], None if self._bias is None else self._bias[columns])

    def rnn(self, x: Array, state: _State) -> _State:
        return (self._activations[0](x + self._share(state[0])),)

    def gru(self, x: Array, state: _State) -> _State:
        (gate, squash), (hidden,), units = self._activations, state, self._units
        first, last = slice(2 * units), slice(2 * units, None)
        gates = gate(x[:, first] + self._share(hidden, first))
        reset, update = gates[:, :units], gates[:, units:]
        share = self._share(reset * hidden, last) if self._reset_first else reset * self._share(hidden, last)
        return ((1 - update) * squash(x[:, last] + share) + update * hidden,)

    def lstm(self, x: Array, state: _State) -> _State:
        (gate, squash, show), (hidden, memory), peepholes = self._activations, state, self._peepholes
        admit, keep, new, emit = (x + self._share(hidden)).reshape(len(x), 4, -1).swapaxes(0, 1)
        if peepholes is not None:
            admit, keep = admit + peepholes[0] * memory, keep + peepholes[1] * memory
        memory = gate(keep) * memory + gate(admit) * squash(new)
        hidden = gate(emit if peepholes is None else emit + peepholes[2] * memory) * show(memory)
        return hidden if self._projection is None else product(hidden, self._projection), memory
