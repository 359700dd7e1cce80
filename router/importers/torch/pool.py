"""Pools. PyTorch turns 1-D ones into 2-D ones, and lets the batch axis be left out."""

import math
from typing import Any

from ir.dim import ceil_div, same
from router import ops
from router.gradients.variants import FIRST, variant
from router.importers import formulas
from router.importers.movement import take
from router.importers.rules import Refusal, widened
from router.importers.torch.table import Call, arange, full, input_gradient, rule
from router.shorthands import reshape
from router.tensor import Tensor


def _rank(call: Call) -> int:
    return 3 if "3d" in call.name else 2


def _batched(call: Call, x: Tensor) -> Tensor:
    return reshape(x, (1,) * (_rank(call) + 2 - x.ndim) + x.shape)


def _window(call: Call, kernel: list[int], stride: list[int], **more: list[int]) -> dict[str, Any]:
    sizes = {"kernel_size": kernel, "stride": stride or kernel, **more}
    return {name: tuple(values) * (_rank(call) // len(values)) for name, values in sizes.items()}


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    call: Call, x: Tensor, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil: bool
) -> tuple[Tensor, ...]:
    window = _window(call, kernel, stride, padding=padding, dilation=dilation)
    if _rank(call) == 2 and call.uses(1):
        pooled = ops.max_pool2d_with_indices(_batched(call, x), **window, ceil_mode=ceil)
        return tuple(reshape(part, call.shape) for part in pooled)
    pool = ops.max_pool2d if _rank(call) == 2 else formulas.pool3d(ops.max_pool2d)
    return (reshape(pool(_batched(call, x), **window, ceil_mode=ceil), call.shape),)


@rule("avg_pool2d avg_pool3d")
def _avg_pool(
    call: Call, x: Tensor, kernel: list[int], stride: list[int], padding: list[int], ceil: bool, pad: bool, divisor: Any
) -> Tensor:
    if divisor is not None:
        raise Refusal("divisor_override is not imported")
    pool = ops.avg_pool2d if _rank(call) == 2 else widened(formulas.pool3d(ops.avg_pool2d))
    window = _window(call, kernel, stride, padding=padding)
    return reshape(pool(_batched(call, x), **window, ceil_mode=ceil, count_include_pad=pad), call.shape)


@rule("adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool3d")
def _adaptive_avg_pool(call: Call, x: Tensor, *_: Any) -> Tensor:
    pool = ops.adaptive_avg_pool2d if _rank(call) == 2 else ops.adaptive_avg_pool3d
    return reshape(pool(_batched(call, x), call.shape[-_rank(call) :]), call.shape)


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Tensor, sizes: list[int]) -> tuple[Tensor]:
    """An axis at a time, from the last, so that a tie goes to the first element.

    A short window repeats its last element, to be as long as the others.
    """
    for dim, size in reversed(list(enumerate(sizes, x.ndim - len(sizes)))):
        old, edges = x.shape[dim], arange(size + 1)[:, None] * x.shape[dim]
        longest = ceil_div(old, size) + (not same(old % size, 0))
        windows = take(x, dim, ops.minimum(edges[:-1] // size + arange(longest), (edges[1:] - 1) // size))
        with variant(FIRST):
            x = ops.max(windows, dim + 1)
    return (x,)


@rule("avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _avg_pool_backward(call: Call, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    return input_gradient(call.name.replace("_backward", ""), grad, x, *options)


@rule("max_pool2d_with_indices_backward")
def _max_pool_backward(call: Call, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    kernel, stride, padding, dilation, ceil, indices = options
    window = _window(call, kernel, stride, padding=padding, dilation=dilation)
    x, grad, indices = (_batched(call, one) for one in (x, grad, indices))
    return reshape(ops.max_pool2d_with_indices_backward(x, grad, indices, **window, ceil_mode=ceil), call.shape)


@rule("max_pool3d_with_indices_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _scatter_to_maxima(call: Call, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    def rows(one: Tensor) -> Tensor:
        return reshape(one, (*one.shape[: -_rank(call)], math.prod(one.shape[-_rank(call) :])))

    return reshape(ops.scatter_add(full(rows(x).shape, 0, grad.dtype), -1, rows(options[-1]), rows(grad)), x.shape)
