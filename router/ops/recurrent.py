"""Recurrent layers."""

from collections.abc import Sequence
from typing import Literal

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


def recurrent(
    x: TensorLike,
    weight: TensorLike,
    hidden_weight: TensorLike,
    bias: TensorLike | None = None,
    hidden_bias: TensorLike | None = None,
    hidden: TensorLike | None = None,
    memory: TensorLike | None = None,
    lengths: TensorLike | None = None,
    peepholes: TensorLike | None = None,
    projection: TensorLike | None = None,
    *,
    cell: Literal["rnn", "gru", "lstm"],
    reverse: bool = False,
    activations: Sequence[str] | None = None,
    reset_first: bool = False,
) -> tuple[Tensor, ...]:
    """One layer and direction of an RNN, a GRU or an LSTM over ``[steps, batch, features]``.

    It returns the hidden state of every step, then the last hidden state, and for an LSTM the last memory. The cells
    and the order of their gates are PyTorch's, but the weights are ``[in, gates * units]``, as for ``linear``.

    Args:
        hidden: The first hidden state, ``[batch, hidden]``. By default it is zero.
        memory: An LSTM's first cell state, ``[batch, units]``. By default it is zero.
        lengths: How many steps each sequence has. A later step leaves the state as it is, and its output is zero.
        peepholes: ``[3, units]``: the weights of an LSTM's memory in its input, forget and output gates.
        projection: ``[units, hidden]``, by which an LSTM multiplies each hidden state.
        reverse: Go from the last step to the first. The outputs stay in the order of ``x``.
        activations: Others in place of an RNN's ``("tanh",)``, a GRU's ``("sigmoid", "tanh")`` or an LSTM's
            ``("sigmoid", "tanh", "tanh")``. Each is one of those, or ``"relu"``.
        reset_first: Apply a GRU's reset gate before the product with ``hidden_weight``, as ONNX does by default.
    """
    operands = x, weight, hidden_weight, bias, hidden_bias, hidden, memory, lengths, peepholes, projection
    return emit(ir.RecurrentOpIr, operands, cell, reverse, activations, reset_first)
