"""RNN, GRU and LSTM, unrolled over their steps."""

import functools
from collections.abc import Callable, Sequence

import attrs

from router import ops
from router.importers.movement import subscript
from router.importers.onnx.table import Node, fixed, recorder, rule, static
from router.importers.rules import Refusal, widened
from router.tensor import Tensor

State = tuple[Tensor, ...]
Cell = Callable[[Tensor, State], State]
"""Maps one step's projected input and the previous state to the next state, whose first tensor is the hidden state."""

_ACTIVATIONS = {"relu": ops.relu, "sigmoid": ops.sigmoid, "tanh": ops.tanh}


@attrs.frozen
class _Direction:
    """The recurrent parameters of one direction. ``weight`` is ``[hidden, gates * hidden]``."""

    weight: Tensor
    bias: Tensor | None
    peepholes: Tensor | None
    activations: Sequence[Callable[[Tensor], Tensor]]
    linear_before_reset: bool


def _rnn(layer: _Direction) -> Cell:
    (f,) = layer.activations
    return lambda x, state: (f(x + ops.linear(state[0], layer.weight, layer.bias)),)


def _gru(layer: _Direction) -> Cell:
    (f, g), size = layer.activations, layer.weight.shape[0]
    gate_weight, new_weight = ops.split(layer.weight, [2 * size, size], 1)
    gate_bias, new_bias = (None, None) if layer.bias is None else ops.split(layer.bias, [2 * size, size])

    def cell(x: Tensor, state: State) -> State:
        (last,), (gates, new) = state, ops.split(x, [2 * size, size], 1)
        update, reset = ops.split(f(gates + ops.linear(last, gate_weight, gate_bias)), size, 1)
        if layer.linear_before_reset:
            new = g(new + reset * ops.linear(last, new_weight, new_bias))
        else:
            new = g(new + ops.linear(reset * last, new_weight, new_bias))
        return ((1 - update) * new + update * last,)

    return cell


def _lstm(layer: _Direction) -> Cell:
    (f, g, h), size = layer.activations, layer.weight.shape[0]
    peepholes = () if layer.peepholes is None else ops.split(layer.peepholes, size)

    def cell(x: Tensor, state: State) -> State:
        *gates, new = ops.split(x + ops.linear(state[0], layer.weight, layer.bias), size, 1)  # Input, output, forget.

        def gate(index: int, memory: Tensor) -> Tensor:
            return f(gates[index] + peepholes[index] * memory if peepholes else gates[index])

        memory = gate(2, state[1]) * state[1] + gate(0, state[1]) * g(new)
        return gate(1, memory) * h(memory), memory

    return cell


@widened
def _unrolled(
    cell_of: Callable[[_Direction], Cell],
    default_activations: Sequence[str],
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    """Every step's hidden state, and then the last states. ONNX's checker keeps each op to its own arguments."""
    if input_forget:
        raise Refusal("input_forget is not supported")
    x = ops.transpose(x, 0, 1) if layout else x
    (steps, batch, _), count = x.shape, len(default_activations)
    steps = fixed(steps, "number of steps")
    if lengths is not None and recorder().knows(lengths) and (static(lengths, "lengths") == steps).all():
        lengths = None
    initial = (h, c) if cell_of is _lstm else (h,)
    outputs, finals = [], []
    for side, backwards in enumerate({"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[direction]):
        names = activations[side * count : (side + 1) * count] if activations else default_activations
        if unknown := [name for name in names if name.lower() not in _ACTIVATIONS]:
            raise Refusal(f"the activation {unknown[0]} is not supported")
        functions = [_ACTIVATIONS[name.lower()] for name in names]
        input_bias, bias = (None, None) if b is None else ops.split(b[side], w.shape[1])
        projected, peephole = ops.linear(x, w[side].T, input_bias), None if peepholes is None else peepholes[side]
        cell = cell_of(_Direction(r[side].T, bias, peephole, functions, bool(linear_before_reset)))
        zeros = recorder().zeros((batch, r.shape[2]), x.dtype)
        state = tuple(zeros if one is None else subscript(one, layout, side) for one in initial)
        hidden = {}
        for step in reversed(range(steps)) if backwards else range(steps):
            new = cell(projected[step], state)
            if lengths is None:
                state, hidden[step] = new, new[0]
            else:
                live = lengths[:, None] > step
                state = tuple(ops.where(live, *pair) for pair in zip(new, state, strict=True))
                hidden[step] = ops.where(live, new[0], 0)
        outputs.append(ops.stack([hidden[step] for step in range(steps)], layout))
        finals.append(state if lengths is None else [ops.where(lengths[:, None] > 0, one, 0) for one in state])
    return ops.stack(outputs, 1 + layout), *(ops.stack(states, layout) for states in zip(*finals, strict=True))


rule("RNN")(functools.partial(_unrolled, _rnn, ["tanh"]))
rule("GRU")(functools.partial(_unrolled, _gru, ["sigmoid", "tanh"]))
rule("LSTM")(functools.partial(_unrolled, _lstm, ["sigmoid", "tanh", "tanh"]))
