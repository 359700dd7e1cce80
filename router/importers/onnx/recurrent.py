"""RNN, GRU and LSTM, unrolled over their steps."""

from collections.abc import Callable, Sequence

from router import ops
from router.importers.onnx.table import Node, Refusal, capture, cut, rule, static, widened
from router.tensor import Tensor

State = tuple[Tensor, ...]
Activation = Callable[[Tensor], Tensor]
Cell = Callable[[Tensor, State], State]
"""From one step's input, which is projected already, and the last state, to the next. The hidden state is first."""

_ACTIVATIONS = {"relu": ops.relu, "sigmoid": ops.sigmoid, "tanh": ops.tanh}


def _activations(names: Sequence[str], defaults: Sequence[str], side: int) -> list[Activation]:
    """Those of one direction."""
    chosen = names[side * len(defaults) : (side + 1) * len(defaults)] if names else defaults
    if unknown := [name for name in chosen if name.lower() not in _ACTIVATIONS]:
        raise Refusal(f"the activation {unknown[0]} is not supported")
    return [_ACTIVATIONS[name.lower()] for name in chosen]


def _unrolled(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    cell_of: Callable[[int, Tensor | None], Cell],
    hidden: int,
    direction: str,
    layout: int,
) -> tuple[Tensor, ...]:
    """Every step's hidden state, and then the last states. ``cell_of`` gets a direction, and its recurrent bias."""
    x = ops.transpose(x, 0, 1) if layout else x
    steps, batch, _ = x.shape
    if lengths is not None and capture().knows(lengths) and (static(lengths, "lengths") == steps).all():
        lengths = None
    outputs, finals = [], []
    for side, backwards in enumerate({"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[direction]):
        own, recurrent = (None, None) if bias is None else ops.split(bias[side], weight.shape[1])
        projected, cell = ops.linear(x, weight[side].T, own), cell_of(side, recurrent)
        zeros = capture().zeros((batch, hidden), x.dtype)
        state = tuple(zeros if one is None else cut(one, layout, side) for one in initial)
        seen = {}
        for step in reversed(range(steps)) if backwards else range(steps):
            new = cell(projected[step], state)
            if lengths is None:
                state, seen[step] = new, new[0]
            else:
                live = lengths[:, None] > step
                state = tuple(ops.where(live, *pair) for pair in zip(new, state, strict=True))
                seen[step] = ops.where(live, new[0], 0)
        outputs.append(ops.stack([seen[step] for step in range(steps)], layout))
        finals.append(state if lengths is None else [ops.where(lengths[:, None] > 0, one, 0) for one in state])
    return ops.stack(outputs, 1 + layout), *(ops.stack(states, layout) for states in zip(*finals, strict=True))


@rule("RNN")
@widened
def rnn(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    def cell_of(side: int, bias: Tensor | None) -> Cell:
        (f,), weight = _activations(activations, ["tanh"], side), r[side].T
        return lambda x, state: (f(x + ops.linear(state[0], weight, bias)),)

    return _unrolled(x, w, b, lengths, [h], cell_of, r.shape[2], direction, layout)


@rule("GRU")
@widened
def gru(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    size = r.shape[2]

    def cell_of(side: int, bias: Tensor | None) -> Cell:
        f, g = _activations(activations, ["sigmoid", "tanh"], side)
        gate_weight, new_weight = ops.split(r[side].T, [2 * size, size], 1)
        gate_bias, new_bias = (None, None) if bias is None else ops.split(bias, [2 * size, size])

        def cell(x: Tensor, state: State) -> State:
            (last,), (gates, new) = state, ops.split(x, [2 * size, size], 1)
            update, reset = ops.split(f(gates + ops.linear(last, gate_weight, gate_bias)), size, 1)
            if linear_before_reset:
                new = g(new + reset * ops.linear(last, new_weight, new_bias))
            else:
                new = g(new + ops.linear(reset * last, new_weight, new_bias))
            return ((1 - update) * new + update * last,)

        return cell

    return _unrolled(x, w, b, lengths, [h], cell_of, size, direction, layout)


@rule("LSTM")
@widened
def lstm(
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
) -> tuple[Tensor, ...]:
    if input_forget:
        raise Refusal("input_forget is not supported")
    size = r.shape[2]

    def cell_of(side: int, bias: Tensor | None) -> Cell:
        (f, g, squash), weight = _activations(activations, ["sigmoid", "tanh", "tanh"], side), r[side].T
        peeps = () if peepholes is None else ops.split(peepholes[side], size)

        def cell(x: Tensor, state: State) -> State:
            *gates, new = ops.split(x + ops.linear(state[0], weight, bias), size, 1)  # Input, output and forget.

            def gate(index: int, memory: Tensor) -> Tensor:
                return f(gates[index] + peeps[index] * memory if peeps else gates[index])

            memory = gate(2, state[1]) * state[1] + gate(0, state[1]) * g(new)
            return gate(1, memory) * squash(memory), memory

        return cell

    return _unrolled(x, w, b, lengths, [h, c], cell_of, size, direction, layout)
