"""The kernel that eager PyTorch runs on the CPU for one layer and direction of an LSTM."""

import functools
from typing import Any

from router import ops
from router.gradients.transform import vjp
from router.importers.torch.table import Call, full, rule
from router.shorthands import reshape, wide
from router.tensor import Tensor


def _lstm(x: Tensor, *tensors: Tensor, reverse: bool, has_biases: bool) -> tuple[Tensor, ...]:
    """``x`` is ``[steps, batch, features]``."""
    x, weight, state_weight, bias, state_bias, hidden, cell = map(wide, (x, *tensors))
    inputs = ops.linear(x, ops.transpose(weight, 0, 1), bias + state_bias if has_biases else None)
    matrix, order, outputs = ops.transpose(state_weight, 0, 1), -1 if reverse else 1, []
    shape = (1, x.shape[1], matrix.shape[0])
    hidden, cell = reshape(hidden, shape), reshape(cell, shape)
    for step in ops.split(inputs, [1] * x.shape[0], 0)[::order]:
        admit, keep, update, show = ops.split(step + ops.linear(hidden, matrix), [shape[2]] * 4, 2)
        cell = ops.sigmoid(keep) * cell + ops.sigmoid(admit) * ops.tanh(update)
        outputs.append(hidden := ops.sigmoid(show) * ops.tanh(cell))
    return ops.concat(outputs[::order], 0), reshape(hidden, tensors[-1].shape), reshape(cell, tensors[-1].shape)


@rule("mkldnn_rnn_layer")
def _layer(call: Call, *arguments: Any) -> tuple[Tensor, ...]:
    return _lstm(*arguments[:7], reverse=arguments[7], has_biases=arguments[12])


@rule("mkldnn_rnn_layer_backward")
def _layer_backward(call: Call, *arguments: Any) -> Any:
    """It runs the layer again, so it does not read the kernel's workspace."""
    primals, reverse, has_biases = list(map(wide, arguments[:7])), arguments[13], arguments[17]
    pairs = zip(arguments[7:10], arguments[10:13], strict=True)
    grads = [full(out.shape, 0, out.dtype.compute) if grad is None else wide(grad) for out, grad in pairs]
    found = vjp(functools.partial(_lstm, reverse=reverse, has_biases=has_biases), primals, *grads)
    return tuple(found) if has_biases else (*found[:3], None, None, *found[5:])
