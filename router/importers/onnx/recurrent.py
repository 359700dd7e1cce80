"""RNN, GRU and LSTM."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ir.dim import same
from ir.onnx.recurrent import GATE_ORDERS, PEEPHOLE_ORDER
from ir.ops.recurrent import ACTIVATIONS, CELLS
from router import ops
from router.importers.movement import subscript
from router.importers.onnx.table import Node, numbers, recorder, rule
from router.importers.rules import Refusal
from router.tensor import Tensor

_REVERSES = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _layer(
    cell: Any,
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    p: Tensor | None = None,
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
    if unknown := [name for name in activations if name.lower() not in ACTIVATIONS]:
        raise Refusal(f"the activation {unknown[0]} is not supported")
    x = ops.transpose(x, 0, 1) if layout else x
    if lengths is not None and _are_all(lengths, x.shape[0]):
        lengths = None
    order, count, sides = GATE_ORDERS[cell], len(CELLS[cell].activations), []
    for side, reverse in enumerate(_REVERSES[direction]):
        halves = () if b is None else ops.split(b[side], [w.shape[1]] * 2)
        bias, hidden_bias = [_reordered(half, order) for half in halves] or (None, None)
        hidden, memory = (None if first is None else subscript(first, layout, side) for first in (h, c))
        weights = _reordered(w[side], order).T, _reordered(r[side], order).T, bias, hidden_bias
        out, *lasts = ops.recurrent(
            x,
            *weights,
            hidden,
            memory,
            lengths,
            None if p is None else _reordered(p[side], PEEPHOLE_ORDER).reshape(3, -1),
            cell=cell,
            reverse=reverse,
            activations=[name.lower() for name in activations[side * count : (side + 1) * count]] or None,
            reset_first=cell == "gru" and not linear_before_reset,
        )
        if lengths is not None:  # As in ONNX Runtime, a sequence with no steps ends in zeros.
            lasts = [ops.where(lengths[:, None] > 0, last, 0) for last in lasts]
        sides.append([ops.transpose(out, 0, 1) if layout else out, *lasts])
    outs, *states = zip(*sides, strict=True)
    return ops.stack(outs, 1 + layout), *(ops.stack(state, layout) for state in states)


def _are_all(lengths: Tensor, steps: int) -> bool:
    return recorder().follows(lengths) and all(same(length, steps) for length in numbers(lengths, "lengths"))


def _reordered(x: Tensor, order: Sequence[int]) -> Tensor:
    """``x`` with the gates along its first axis in our order."""
    gates = ops.split(x, [x.shape[0] // len(order)] * len(order))
    return ops.concat([gates[position] for position in np.argsort(order)])


for _cell in CELLS:
    rule(_cell.upper())(functools.partial(_layer, _cell))
