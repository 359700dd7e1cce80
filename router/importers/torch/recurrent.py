"""Recurrent layers.

PyTorch would unroll one as it traces it, which fixes its length. So each layer is traced as one op of our own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from router import ops
from router.gradients.transform import vjp
from router.importers.torch.table import Call, full, rule
from router.shorthands import reshape, wide
from router.tensor import Tensor

_CELLS: dict[str, dict[str, Any]] = {
    "lstm": {"cell": "lstm"},
    "gru": {"cell": "gru"},
    "rnn_tanh": {"cell": "rnn"},
    "rnn_relu": {"cell": "rnn", "activations": ["relu"]},
}
"""Our options, by the name of PyTorch's function."""


@torch.library.custom_op("opstream::recurrent_layer", mutates_args=())
def _traced_layer(
    x: torch.Tensor, states: list[torch.Tensor], weights: list[torch.Tensor], name: str, has_biases: bool
) -> list[torch.Tensor]:
    """One layer over ``[steps, batch, features]``. The first axis of each state is the direction."""
    first, both_ways = states if name == "lstm" else states[0], len(states[0]) == 2
    return list(getattr(torch, name)(x, first, weights, has_biases, 1, 0.0, False, both_ways, False))


@_traced_layer.register_fake
def _(x: torch.Tensor, states: list[torch.Tensor], *_: Any) -> list[torch.Tensor]:
    directions, _batch, size = states[0].shape
    return [x.new_empty(shape) for shape in ((*x.shape[:2], directions * size), *(state.shape for state in states))]


def _layers(name: str, *arguments: Any, **keywords: Any) -> Any:
    """PyTorch's function of that name. A call with keywords comes back without them, when it is decomposed."""
    is_packed = not keywords and not isinstance(arguments[3], bool)
    if keywords or is_packed:
        return getattr(torch, name)(*arguments, **keywords)
    x, first, weights, has_biases, count, dropout, is_training, both_ways, batch_first = arguments
    firsts = first if name == "lstm" else [first]
    if not x.is_meta and torch.is_autocast_enabled(x.device.type):  # The dtypes are those of PyTorch's own steps.
        out, *lasts = getattr(torch, name)(*arguments)
        return out, *map(torch.Tensor.reshape_as, lasts, firsts)  # PyTorch 2.11 gives them an axis too many.
    x, sides, share, lasts = x.transpose(0, 1) if batch_first else x, 1 + both_ways, len(weights) // count, []
    for layer in range(count):
        if layer and dropout and is_training:
            x = functional.dropout(x, dropout)
        states = [state[layer * sides : (layer + 1) * sides] for state in firsts]
        x, *states = _traced_layer(x, states, list(weights[layer * share : (layer + 1) * share]), name, has_biases)
        lasts.append(states)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*lasts, strict=True))


LAYERS: dict[str, Callable[..., Any]] = {
    name: functools.wraps(_layers, ["__name__"])(functools.partial(_layers, name)) for name in _CELLS
}
"""What to trace in place of each of PyTorch's functions. A node's target needs a name."""


def _direction(
    x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], has_biases: bool, **options: Any
) -> tuple[Tensor, ...]:
    """The weights are the input's and the hidden state's, then their biases if any, and then a projection if any."""
    bias, hidden_bias = weights[2:4] if has_biases else (None, None)
    options["projection"] = weights[-1].T if len(weights) % 2 else None
    return ops.recurrent(x, weights[0].T, weights[1].T, bias, hidden_bias, *states, **options)


@rule("recurrent_layer")
def _layer(
    call: Call, x: Tensor, states: list[Tensor], weights: list[Tensor], name: str, has_biases: bool
) -> tuple[Tensor, ...]:
    share, sides = len(weights) // states[0].shape[0], []
    for side in range(states[0].shape[0]):
        firsts, own = [state[side] for state in states], weights[side * share : (side + 1) * share]
        sides.append(_direction(x, firsts, own, has_biases, reverse=bool(side), **_CELLS[name]))
    outs, *lasts = zip(*sides, strict=True)
    return ops.concat(outs, 2) if len(outs) > 1 else outs[0], *map(ops.stack, lasts)


def _lstm(x: Tensor, *tensors: Tensor, reverse: bool, has_biases: bool) -> tuple[Tensor, ...]:
    """The kernel that eager PyTorch runs on the CPU for one layer and direction of an LSTM."""
    x, *weights, hidden, memory = map(wide, (x, *tensors))
    states = [reshape(state, (x.shape[1], weights[1].shape[1])) for state in (hidden, memory)]
    out, *lasts = _direction(x, states, weights, has_biases, reverse=reverse, cell="lstm")
    return out, *(reshape(last, memory.shape) for last in lasts)


@rule("mkldnn_rnn_layer")
def _kernel(call: Call, *arguments: Any) -> tuple[Tensor, ...]:
    return _lstm(*arguments[:7], reverse=arguments[7], has_biases=arguments[12])


@rule("mkldnn_rnn_layer_backward")
def _kernel_backward(call: Call, *arguments: Any) -> Any:
    """It runs the layer again, so it does not read the kernel's workspace."""
    primals, reverse, has_biases = list(map(wide, arguments[:7])), arguments[13], arguments[17]
    pairs = zip(arguments[7:10], arguments[10:13], strict=True)
    grads = [full(out.shape, 0, out.dtype.compute) if grad is None else wide(grad) for out, grad in pairs]
    found = vjp(functools.partial(_lstm, reverse=reverse, has_biases=has_biases), primals, *grads)
    return tuple(found) if has_biases else (*found[:3], None, None, *found[5:])
