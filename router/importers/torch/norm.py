"""Normalisations. An f16 or bf16 input may have f32 parameters."""

import math
from typing import Any

import torch

from ir import Dim
from ir.dim import same
from router import ops
from router.gradients.transform import vjp
from router.importers.rules import Refusal
from router.importers.torch.table import Call, cast, full, rule
from router.shorthands import reshape, wide
from router.tensor import Tensor
from runners.torch.arrays import DTYPES


def _common_dtype(x: Tensor, *parameters: Tensor | None) -> list[Any]:
    mixed = any(one is not None and one.dtype is not x.dtype for one in parameters)
    return [cast(one, x.dtype.compute if mixed else x.dtype) for one in (x, *parameters)]


def _normalized(x: Tensor, gamma: Any, beta: Any, mean: Any, variance: Any, eps: float) -> Tensor:
    x, gamma, beta, mean, variance = _common_dtype(x, gamma, beta, mean, variance)
    gamma = full(mean.shape, 1, x.dtype) if gamma is None else gamma
    beta = full(mean.shape, 0, x.dtype) if beta is None else beta
    return ops.batch_norm(x, gamma, beta, mean, variance, epsilon=eps)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(call: Call, x: Tensor, gamma: Any, beta: Any, mean: Any, variance: Any, _: Any, eps: float) -> Any:
    """On the CPU, the statistics that it saves for the backward op are empty."""
    saved = (
        full((0,), 0, x.dtype) if one is not None and same(one.shape[0], 0) else None for one in call.expected[1:3]
    )
    return _normalized(x, gamma, beta, mean, variance, eps), *saved


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(call: Call, x: Tensor, gamma: Any, beta: Any, training: bool, _: Any, eps: float) -> Any:
    """Without running statistics, which is also how PyTorch does instance norm."""
    return _eager_batch_norm(call, x, gamma, beta, None, None, True, None, eps)


@rule("_native_batch_norm_legit_functional")
def _batch_norm_in_training(call: Call, x: Tensor, *arguments: Any) -> Any:
    *tensors, training, momentum, eps = arguments
    if training:
        return _eager_batch_norm(call, x, *arguments)
    gamma, beta, mean, variance = tensors
    return (*_batch_norm(call, x, gamma, beta, mean, variance, momentum, eps), mean, variance)


@rule("native_batch_norm miopen_batch_norm _native_batch_norm_legit.default")
def _eager_batch_norm(call: Call, x: Tensor, gamma: Any, beta: Any, *arguments: Any) -> Any:
    """In training, it also gives what the backward op reads, and then the new running statistics."""
    running_mean, running_variance, training, momentum, eps = arguments
    if not training:
        return _batch_norm(call, x, gamma, beta, running_mean, running_variance, momentum, eps)
    if call.node and running_mean is not None and "functional" not in call.name:
        raise Refusal("it changes its running statistics without saying so; call module.eval() first")
    x, dims, count = wide(x), (0, *range(2, x.ndim)), x.size // x.shape[1]
    mean, variance = ops.mean(x, dims), ops.var(x, dims)
    results = _normalized(x, gamma, beta, mean, variance, eps), mean, ops.rsqrt(variance + eps)
    if running_mean is None:
        return results
    if type(count) is Dim:
        unbiased: Any = full((), count, x.dtype) / (count - 1)
    else:
        unbiased = count / (count - 1) if count > 1 else math.nan
    return (
        *results,
        cast(running_mean, x.dtype) * (1 - momentum) + mean * momentum,
        cast(running_variance, x.dtype) * (1 - momentum) + variance * (momentum * unbiased),
    )


@rule("cudnn_batch_norm")
def _cudnn_batch_norm(call: Call, *arguments: Any) -> Any:
    """Its fourth result is cuDNN's reserve space."""
    results = _eager_batch_norm(call, *arguments)
    return (*results[:3], None, *results[3:])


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


def _statistics(call: Call, rows: Tensor, eps: float) -> tuple[Tensor, ...]:
    """Each row's mean and reciprocal standard deviation, which the backward op reads."""
    rows, shape = wide(rows), call.expected[1].shape
    return reshape(ops.mean(rows, -1), shape), reshape(ops.rsqrt(ops.var(rows, -1) + eps), shape)


@rule("native_layer_norm")
def _native_layer_norm(call: Call, x: Tensor, shape: list[int], gamma: Any, beta: Any, eps: float) -> Any:
    rows = reshape(x, (*x.shape[: -len(shape)], math.prod(shape)))
    return _layer_norm(call, x, shape, gamma, beta, eps), *_statistics(call, rows, eps)


@rule("native_group_norm")
def _native_group_norm(call: Call, x: Tensor, weight: Any, bias: Any, *options: Any) -> Any:
    batch, channels, area, groups, eps = options
    rows = reshape(x, (batch, groups, channels // groups * area))
    return _group_norm(call, x, groups, weight, bias, eps), *_statistics(call, rows, eps)


@rule("_fused_rms_norm")
def _fused_rms_norm(call: Call, x: Tensor, shape: list[int], weight: Any, eps: float | None) -> Any:
    eps = torch.finfo(DTYPES[x.dtype.compute]).eps if eps is None else eps
    squares = ops.mean(wide(x) ** 2, tuple(range(-len(shape), 0)))
    return _rms_norm(call, x, shape, weight, eps), reshape(ops.rsqrt(squares + eps), call.expected[1].shape)


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(call: Call, grad: Tensor, direction: Tensor, length: Tensor, _: Any, dim: int) -> Any:
    def weight(direction: Tensor, length: Tensor) -> Tensor:
        others = [axis for axis in range(direction.ndim) if axis != dim]
        squares = ops.sum(direction * direction, others, keepdim=True) if others else direction * direction
        return direction * (reshape(length, squares.shape) * ops.rsqrt(squares))

    return tuple(vjp(weight, [wide(direction), wide(length)], wide(grad)))
