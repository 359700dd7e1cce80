"""Normalisations. An f16 or bf16 input may have f32 parameters."""

import math
from typing import Any

import torch

from router import ops
from router.importers.rules import Refusal
from router.importers.torch.table import Call, cast, full, rule
from router.shorthands import reshape
from router.tensor import Tensor
from runners.torch.arrays import DTYPES


def _common_dtype(x: Tensor, *parameters: Tensor | None) -> list[Any]:
    mixed = any(one is not None and one.dtype is not x.dtype for one in parameters)
    return [cast(one, x.dtype.compute if mixed else x.dtype) for one in (x, *parameters)]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(call: Call, x: Tensor, gamma: Any, beta: Any, mean: Any, variance: Any, _: Any, eps: float) -> Any:
    x, gamma, beta, mean, variance = _common_dtype(x, gamma, beta, mean, variance)
    gamma = full(mean.shape, 1, x.dtype) if gamma is None else gamma
    beta = full(mean.shape, 0, x.dtype) if beta is None else beta
    return (ops.batch_norm(x, gamma, beta, mean, variance, epsilon=eps),)


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(call: Call, x: Tensor, gamma: Any, beta: Any, training: bool, _: Any, eps: float) -> Any:
    """Without running statistics, which is also how PyTorch does instance norm."""
    x, dims = cast(x, x.dtype.compute), (0, *range(2, x.ndim))
    return _batch_norm(call, x, gamma, beta, ops.mean(x, dims), ops.var(x, dims), None, eps)


@rule("_native_batch_norm_legit_functional")
def _batch_norm_in_training(call: Call, x: Tensor, *arguments: Any) -> Any:
    *tensors, training, momentum, eps = arguments
    if training:
        raise Refusal("this batch norm is in training mode; call module.eval() first")
    gamma, beta, mean, variance = tensors
    return (*_batch_norm(call, x, gamma, beta, mean, variance, momentum, eps), None, None, mean, variance)


@rule("layer_norm")
def _layer_norm(call: Call, x: Tensor, shape: list[int], gamma: Any, beta: Any, eps: float, *_: Any) -> Tensor:
    x, gamma, beta = _common_dtype(x, gamma, beta)
    width = math.prod(shape)
    gamma = full((width,), 1, x.dtype) if gamma is None else reshape(gamma, (width,))
    rows = reshape(x, (*x.shape[: -len(shape)], width))
    return reshape(ops.layer_norm(rows, gamma, None if beta is None else reshape(beta, (width,)), epsilon=eps), x.shape)


@rule("rms_norm")
def _rms_norm(call: Call, x: Tensor, shape: list[int], weight: Any, eps: float | None) -> Tensor:
    x, weight = _common_dtype(x, weight)
    default = torch.finfo(DTYPES[x.dtype.compute]).eps
    return ops.rms_norm(x, shape, weight, default if eps is None else eps)


@rule("group_norm")
def _group_norm(call: Call, x: Tensor, groups: int, weight: Any, bias: Any, eps: float, *_: Any) -> Tensor:
    x, weight, bias = _common_dtype(x, weight, bias)
    return ops.group_norm(x, groups, weight, bias, eps)
