"""Pools. PyTorch turns 1-D ones into 2-D ones, and lets the batch axis be left out."""

import math
from typing import Any

import torch

from ir import DType
from ir.dim import ceil_div, same
from router import ops
from router.gradients.variants import FIRST, variant
from router.importers import formulas
from router.importers.movement import take
from router.importers.rules import widened
from router.importers.torch import windows
from router.importers.torch.table import Call, Expected, arange, full, input_gradient, rule
from router.shorthands import expand, reshape, wide
from router.tensor import Tensor


def _rank(call: Call) -> int:
    return 3 if "3d" in call.name else 2


def _batched(call: Call, x: Tensor) -> Tensor:
    return reshape(x, (1,) * (_rank(call) + 2 - x.ndim) + x.shape)


def _window(call: Call, kernel: list[int], stride: list[int], **more: list[int]) -> dict[str, Any]:
    sizes = {"kernel_size": kernel, "stride": stride or kernel, **more}
    return {name: tuple(values) * (_rank(call) // len(values)) for name, values in sizes.items()}


def _tables(call: Call, window: dict[str, Any]) -> list[Tensor]:
    return [windows.sliding(*axis) for axis in zip(call.shape[-_rank(call) :], *window.values(), strict=True)]


def _maxima(call: Call, x: Tensor, tables: list[Tensor]) -> tuple[Tensor, ...]:
    """The largest element of each window, and its flat index.

    It takes an axis at a time, from the last, so that a tie goes to the first element.
    """
    plane = x.shape[-len(tables) :]
    indices = expand(reshape(arange(math.prod(plane)), plane), x.shape)
    for dim, table in windows.from_last(x, tables):
        taps = take(x, dim, table)
        with variant(FIRST):
            x = ops.max(taps, dim + 1)
        if call.uses(1):
            chosen = ops.argmax(taps, dim + 1, keepdim=True)
            indices = reshape(ops.gather(take(indices, dim, table), dim + 1, chosen), x.shape)
    return (x, indices) if call.uses(1) else (x,)


def _off_the_padding(table: Tensor, size: int) -> Tensor:
    """A tap on the padding repeats its window's first tap on the input."""
    is_inside = windows.inside(table, size)
    return ops.where(is_inside, table, ops.min(ops.where(is_inside, table, size), 1, keepdim=True))


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    call: Call, x: Tensor, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil: bool
) -> tuple[Tensor, ...]:
    window = _window(call, kernel, stride, padding=padding, dilation=dilation)
    if not x.dtype.is_float or (_rank(call) == 3 and call.uses(1)):
        return _maxima(call, x, list(map(_off_the_padding, _tables(call, window), x.shape[-_rank(call) :])))
    if call.uses(1):
        pooled = ops.max_pool2d_with_indices(_batched(call, x), **window, ceil_mode=ceil)
        return tuple(reshape(part, call.shape) for part in pooled)
    pool = ops.max_pool2d if _rank(call) == 2 else formulas.pool3d(ops.max_pool2d)
    return (reshape(pool(_batched(call, x), **window, ceil_mode=ceil), call.shape),)


@rule("avg_pool2d avg_pool3d")
def _avg_pool(
    call: Call, x: Tensor, kernel: list[int], stride: list[int], padding: list[int], ceil: bool, pad: bool, divisor: Any
) -> Tensor:
    window = _window(call, kernel, stride, padding=padding)
    if divisor is not None or not x.dtype.is_float:
        return _sums_divided(call, wide(x), window, pad, divisor)
    pool = ops.avg_pool2d if _rank(call) == 2 else widened(formulas.pool3d(ops.avg_pool2d))
    return reshape(pool(_batched(call, x), **window, ceil_mode=ceil, count_include_pad=pad), call.shape)


def _sums_divided(call: Call, x: Tensor, window: dict[str, Any], counts_padding: bool, divisor: Any) -> Tensor:
    """Each window's sum over ``divisor``, or over its number of elements. Integers round towards zero."""
    count = full((), 1, DType.I64)
    for dim, table in windows.from_last(x, _tables(call, window)):
        margin = window["padding"][dim - x.ndim] * counts_padding
        counted = ops.sum(windows.inside(table + margin, x.shape[dim] + 2 * margin), 1)
        count = count * reshape(counted, counted.shape + (1,) * count.ndim)
        x = ops.sum(windows.read(x, dim, table), dim + 1)
    return Call(torch.ops.aten.div.Tensor_mode, Expected.like(x)).apply(  # type: ignore[no-any-return]
        x, count if divisor is None else divisor, None if x.dtype.is_float else "trunc"
    )


@rule("adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool3d")
def _adaptive_avg_pool(call: Call, x: Tensor, *_: Any) -> Tensor:
    pool = ops.adaptive_avg_pool2d if _rank(call) == 2 else ops.adaptive_avg_pool3d
    return reshape(pool(_batched(call, x), call.shape[-_rank(call) :]), call.shape)


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    return _maxima(call, x, list(map(_adaptive_table, x.shape[-len(sizes) :], sizes)))


def _adaptive_table(old: int, size: int) -> Tensor:
    """A short window repeats its last element, to be as long as the others."""
    edges, longest = arange(size + 1)[:, None] * old, ceil_div(old, size) + (not same(old % size, 0))
    return ops.minimum(edges[:-1] // size + arange(longest), (edges[1:] - 1) // size)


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
