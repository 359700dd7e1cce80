"""A recurrent layer as the ops of its cell, step by step."""

from ir import ops
from ir.builder import Builder
from ir.decompose.scan import Scan, Step, Tensors, unrolled
from ir.decompose.table import decomposition
from ir.dtype import DType
from ir.tensor import TensorIr

_ACTIVATIONS = {"relu": ops.ReluOpIr, "sigmoid": ops.SigmoidOpIr, "tanh": ops.TanhOpIr}


@decomposition(ops.RecurrentOpIr)
def recurrent(b: Builder, op: ops.RecurrentOpIr, scan: Scan = unrolled) -> Tensors:
    inputs = b(ops.LinearOpIr, op.x, op.weight, op.bias)
    state = [first or b.zeros(last) for first, last in zip((op.hidden, op.memory), op.outputs[1:], strict=False)]
    cell = {"rnn": _rnn, "gru": _gru, "lstm": _lstm}[op.cell](b, op)
    if op.lengths is None:
        return scan(b, cell, state, [inputs], op.reverse)

    def masked(state: Tensors, *elements: TensorIr) -> Tensors:
        x, is_live = elements
        return [b(ops.WhereOpIr, is_live, *pair) for pair in zip(cell(state, x), state, strict=True)]

    steps, batch, _ = op.x.shape
    times = b.reshape(b.arange(steps), (steps, 1, 1))
    live = b(ops.LessOpIr, times, b.reshape(b.cast(op.lengths, DType.I64), (batch, 1)))
    out, *lasts = scan(b, masked, state, [inputs, live], op.reverse)
    return b(ops.WhereOpIr, live, out, 0), *lasts


def _rnn(b: Builder, op: ops.RecurrentOpIr) -> Step:
    (squash,) = map(_ACTIVATIONS.__getitem__, op.activation_names)

    def step(state: Tensors, *elements: TensorIr) -> Tensors:
        return [b(squash, b.add(elements[0], b(ops.LinearOpIr, state[0], op.hidden_weight, op.hidden_bias)))]

    return step


def _gru(b: Builder, op: ops.RecurrentOpIr) -> Step:
    gate, squash = map(_ACTIVATIONS.__getitem__, op.activation_names)
    widths = [2 * op.units, op.units]
    gate_weight, new_weight = b.many(ops.SplitOpIr, op.hidden_weight, widths, 1)
    gate_bias, new_bias = b.many(ops.SplitOpIr, op.hidden_bias, widths, 0) if op.hidden_bias else (None, None)

    def step(state: Tensors, *elements: TensorIr) -> Tensors:
        (hidden,), (gates, new) = state, b.many(ops.SplitOpIr, elements[0], widths, 1)
        gates = b(gate, b.add(gates, b(ops.LinearOpIr, hidden, gate_weight, gate_bias)))
        reset, update = b.many(ops.SplitOpIr, gates, [op.units] * 2, 1)
        if op.reset_first:
            share = b(ops.LinearOpIr, b.mul(reset, hidden), new_weight, new_bias)
        else:
            share = b.mul(reset, b(ops.LinearOpIr, hidden, new_weight, new_bias))
        return [b.add(b.mul(b(ops.SubOpIr, 1, update), b(squash, b.add(new, share))), b.mul(update, hidden))]

    return step


def _lstm(b: Builder, op: ops.RecurrentOpIr) -> Step:
    gate, squash, show = map(_ACTIVATIONS.__getitem__, op.activation_names)
    peepholes = op.peepholes and b.many(ops.SplitOpIr, op.peepholes, [1, 1, 1], 0)

    def step(state: Tensors, *elements: TensorIr) -> Tensors:
        def opened(index: int, x: TensorIr, memory: TensorIr) -> TensorIr:
            return b(gate, b.add(x, b.mul(peepholes[index], memory)) if peepholes else x)

        hidden, memory = state
        gates = b.add(elements[0], b(ops.LinearOpIr, hidden, op.hidden_weight, op.hidden_bias))
        admit, keep, new, emit = b.many(ops.SplitOpIr, gates, [op.units] * 4, 1)
        memory = b.add(b.mul(opened(1, keep, memory), memory), b.mul(opened(0, admit, memory), b(squash, new)))
        hidden = b.mul(opened(2, emit, memory), b(show, memory))
        return b(ops.LinearOpIr, hidden, op.projection, None) if op.projection else hidden, memory

    return step
