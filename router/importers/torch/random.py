"""Random ops. They have PyTorch's distributions, and the numbers of our generator."""

from typing import Any

import numpy as np

from ir import DType
from router import ops
from router.importers.rules import Refusal
from router.importers.torch.table import RULES, ModelCall, cast, model_rule
from router.tensor import Tensor

_WIDEST, _BLOCK = 2**44, 2**16
"""One f64 has too few bits for a wider range, so that is drawn as a block and a place in it."""


@model_rule("rand rand_like")
def _rand(call: ModelCall, *_: Any) -> Tensor:
    return call.seeds.uniform(call.shape, _real_dtype(call))


@model_rule("uniform")
def _uniform(call: ModelCall, x: Tensor, low: float, high: float, *_: Any) -> Tensor:
    return call.seeds.uniform(call.shape, _real_dtype(call), low, high)


@model_rule("randn randn_like")
def _randn(call: ModelCall, *_: Any) -> Tensor:
    return call.seeds.normal(call.shape, _real_dtype(call))


@model_rule("normal")
def _normal(call: ModelCall, mean: Any, std: Any, *_: Any) -> Tensor:
    return call.seeds.normal(call.shape, _real_dtype(call), cast(mean, call.dtype), cast(std, call.dtype))


@model_rule("normal_functional")
def _normal_like(call: ModelCall, x: Tensor, mean: float, std: float, *_: Any) -> Tensor:
    return _normal(call, mean, std)


@model_rule("randint randint_like")
def _randint(call: ModelCall, *arguments: Any) -> Any:
    bounds = arguments[1:] if call.name.startswith("randint_like") else arguments
    low, high = bounds[:2] if ".low" in call.name else (0, bounds[0])
    if type(span := high - low) is int and span > _WIDEST:
        return _below(call, span // _BLOCK) * _BLOCK + _below(call, _BLOCK) + low
    return _below(call, span) + low


def _below(call: ModelCall, end: Any) -> Any:
    return cast(ops.floor(call.seeds.uniform(call.shape, DType.F64) * cast(end, DType.F64)), DType.I64)


@model_rule("randperm")
def _randperm(call: ModelCall, *_: Any) -> Tensor:
    return ops.argsort(call.seeds.uniform(call.shape, DType.F64))


@model_rule("bernoulli")
def _bernoulli(call: ModelCall, x: Tensor, *rest: Any) -> Tensor:
    return call.seeds.bernoulli(call.shape, x if call.name == "bernoulli.default" else rest[0])


@model_rule("exponential")
def _exponential(call: ModelCall, x: Any, rate: float = 1, *_: Any) -> Tensor:
    return ops.log1p(-call.seeds.uniform(x.shape, DType.F64)) / -rate


@model_rule("multinomial")
def _multinomial(call: ModelCall, weights: Tensor, count: int, replacement: bool, *_: Any) -> Tensor:
    """Without replacement, the classes race: each finishes after an exponential time, with its weight as the rate."""
    weights = cast(weights, DType.F64)
    if replacement:
        return call.seeds.categorical(ops.log(weights), count)
    return ops.topk(ops.where(weights > 0, _exponential(call, weights) / weights, np.inf), count, -1, False)[1]


@model_rule("native_dropout")
def _dropout(call: ModelCall, x: Tensor, rate: float, training: bool | None) -> Any:
    return (x, ops.ones_like(x, "bool")) if training is False else call.seeds.dropout(x, rate)


@model_rule("rrelu_with_noise_functional")
def _rrelu(call: ModelCall, x: Tensor, noise: Tensor, lower: float, upper: float, training: bool, *_: Any) -> Any:
    if not training:
        return RULES["rrelu_with_noise_functional"](call, x, noise, lower, upper, training)
    slopes = ops.where(x > 0, 1, call.seeds.uniform(x.shape, x.dtype, lower, upper))
    return x * slopes, slopes


def _real_dtype(call: ModelCall) -> DType:
    if call.first.dtype.is_complex:
        raise Refusal("it is not imported for complex numbers")
    return call.dtype
