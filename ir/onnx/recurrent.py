"""Recurrent layers, as ONNX's own nodes where those can express them."""

from collections.abc import Sequence

from ir import ops
from ir.dim import dims_in, possibly
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule
from ir.onnx.scan import guard_finite, looped
from ir.tensor import TensorIr

GATE_ORDERS = {"rnn": (0,), "gru": (1, 0, 2), "lstm": (0, 3, 1, 2)}
"""For each of ONNX's gates, its position among ours."""

PEEPHOLE_ORDER = (0, 2, 1)
"""The same for an LSTM's peepholes."""


@rule(ops.RecurrentOpIr)
def recurrent(g: Emitter, op: ops.RecurrentOpIr) -> list[Value] | None:
    """ONNX Runtime's kernels lack f64, and end the process on some empty tensors."""
    if op.projection or op.x.dtype is not DType.F32 or dims_in(op.units) or possibly(op.x.size == 0):
        return looped(g, op)
    guard_finite(g, op)
    (steps, batch, _), order = op.x.shape, GATE_ORDERS[op.cell]
    width = len(order) * op.units

    def reordered(x: Value | TensorIr, order: Sequence[int], *rest: int) -> Value:
        gates = g("Gather", g.reshape(x, (len(order), op.units, *rest)), g.constant(order))
        return g.reshape(gates, (1, len(order) * op.units, *rest))

    weights = [reordered(g.transpose(x, (1, 0)), order, x.shape[0]) for x in (op.weight, op.hidden_weight)]
    biases = [reordered(x or g.full(0, DType.F32, (width,)), order) for x in (op.bias, op.hidden_bias)]
    lengths = op.lengths and g.cast(g("Clip", g.cast(op.lengths, DType.I64), 0, steps), DType.I32)
    firsts = [x and g.reshape(x, (1, batch, op.units)) for x in (op.hidden, op.memory)]
    out, *lasts = g.many(
        op.cell.upper(),
        [None] * len(op.outputs),
        op.x,
        *weights,
        g("Concat", *biases, axis=1),
        lengths,
        *firsts,
        op.peepholes and reordered(op.peepholes, PEEPHOLE_ORDER),
        activations=[name.title() for name in op.activation_names],
        direction="reverse" if op.reverse else "forward",
        hidden_size=op.units,
        **({"linear_before_reset": int(not op.reset_first)} if op.cell == "gru" else {}),
    )
    lasts = [g.reshape(last, (batch, op.units)) for last in lasts]
    if lengths:  # ONNX Runtime gives zeros for a sequence with no steps.
        started = g.reshape(g("Greater", lengths, 0), (batch, 1))
        lasts = [g("Where", started, last, x or 0) for last, x in zip(lasts, (op.hidden, op.memory), strict=False)]
    return [g.reshape(out, op.out.shape), *lasts]
