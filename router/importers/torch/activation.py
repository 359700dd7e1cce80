"""Activations."""

import math
from typing import Any

from router import ops
from router.importers import formulas
from router.importers.rules import Refusal, plain, widened
from router.importers.torch.table import RULES, Call, along_an_axis, cast, rule
from router.tensor import Tensor

RULES.update(
    {
        "gelu": plain(ops.gelu),
        "leaky_relu": plain(ops.leaky_relu),
        "hardsigmoid": plain(ops.hard_sigmoid),
        "hardswish": plain(widened(lambda x: x * ops.hard_sigmoid(x))),
        "mish": plain(widened(formulas.mish)),
        "log_sigmoid": plain(ops.log_sigmoid),
    }
)


@rule("prelu")
def _prelu(call: Call, x: Tensor, weight: Tensor) -> Tensor:
    return ops.prelu(cast(x, call.dtype), cast(weight, call.dtype))


@rule("rrelu_with_noise_functional")
def _rrelu(call: Call, x: Tensor, noise: Tensor, lower: float, upper: float, training: bool, *_: Any) -> Any:
    if training:
        raise Refusal("it is random in training mode")
    return ops.leaky_relu(x, (lower + upper) / 2), noise


@rule("elu")
def _elu(call: Call, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return formulas.elu(cast(x, call.dtype.compute), alpha, scale, input_scale)


@rule("celu")
def _celu(call: Call, x: Tensor, alpha: float) -> Tensor:
    return _elu(call, x, alpha, 1, 1 / alpha)


@rule("softplus")
def _softplus(call: Call, x: Tensor, beta: float, threshold: float) -> Tensor:
    return ops.softplus(cast(x, call.dtype), beta, None if threshold == math.inf else threshold)


@rule("_softmax _log_softmax")
@along_an_axis
def _softmax(call: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    return (ops.log_softmax if call.name.startswith("_log") else ops.softmax)(cast(x, call.dtype), dim)
