"""Pools. PyTorch turns 1-D ones into 2-D ones, and lets the batch axis be left out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from router import ops
from router.gradients.variants import FIRST, variant
from router.importers.torch.table import Call, Refusal, cast, constant, rule
from router.shorthands import reshape
from router.tensor import Tensor


def _batched(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (1,) * (rank + 2 - len(x.shape)) + x.shape)


def _window(rank: int, kernel: list[int], stride: list[int], **more: list[int]) -> dict[str, Any]:
    sizes = {"kernel_size": kernel, "stride": stride or kernel, **more}
    return {name: tuple(values) * (rank // len(values)) for name, values in sizes.items()}


def _in_two_steps(pool: Callable[..., Tensor], call: Call, x: Tensor, window: dict[str, Any], **options: Any) -> Tensor:
    """A 3-D pool, as one over each plane and then one over depth."""
    volumes, (depth, height, width) = math.prod(x.shape[:-3]), x.shape[-3:]
    planar = {name: sizes[1:] for name, sizes in window.items()}
    planes = pool(reshape(x, (volumes, depth, height, width)), **planar, **options)
    deep = {name: (sizes[0], 0 if name == "padding" else 1) for name, sizes in window.items()}
    return reshape(
        pool(reshape(planes, (volumes, 1, depth, math.prod(call.shape[-2:]))), **deep, **options), call.shape
    )


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    call: Call, x: Tensor, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil: bool
) -> tuple[Tensor, ...]:
    if "3d" in call.node.target.__name__:
        window = _window(3, kernel, stride, padding=padding, dilation=dilation)
        return (_in_two_steps(ops.max_pool2d, call, x, window, ceil_mode=ceil),)
    window = _window(2, kernel, stride, padding=padding, dilation=dilation)
    if not call.uses(1):
        return (reshape(ops.max_pool2d(_batched(x, 2), **window, ceil_mode=ceil), call.shape),)
    pooled = ops.max_pool2d_with_indices(_batched(x, 2), **window, ceil_mode=ceil)
    return tuple(reshape(part, call.shape) for part in pooled)


@rule("avg_pool2d avg_pool3d")
def _avg_pool(
    call: Call, x: Tensor, kernel: list[int], stride: list[int], padding: list[int], ceil: bool, pad: bool, divisor: Any
) -> Tensor:
    if divisor is not None:
        raise Refusal("divisor_override is not imported")
    if "3d" in call.node.target.__name__:
        window = _window(3, kernel, stride, padding=padding)
        return _in_two_steps(
            ops.avg_pool2d, call, cast(x, x.dtype.compute), window, ceil_mode=ceil, count_include_pad=pad
        )
    window = _window(2, kernel, stride, padding=padding)
    return reshape(ops.avg_pool2d(_batched(x, 2), **window, ceil_mode=ceil, count_include_pad=pad), call.shape)


@rule("adaptive_avg_pool2d _adaptive_avg_pool2d")
def _adaptive_avg_pool2d(call: Call, x: Tensor, *_: Any) -> Tensor:
    return reshape(ops.adaptive_avg_pool2d(_batched(x, 2), call.shape[-2:]), call.shape)


@rule("adaptive_avg_pool3d _adaptive_avg_pool3d")
def _adaptive_avg_pool3d(call: Call, x: Tensor, *_: Any) -> Tensor:
    return reshape(ops.adaptive_avg_pool3d(_batched(x, 3), call.shape[-3:]), call.shape)


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Tensor, sizes: list[int]) -> tuple[Tensor]:
    """An axis at a time, from the last, so that a tie goes to the first cell.

    A short window repeats its last cell, to be as long as the others.
    """
    for dim, size in reversed(list(enumerate(sizes, len(x.shape) - len(sizes)))):
        edges = np.arange(size + 1) * x.shape[dim]
        starts, ends = edges[:-1] // size, -(-edges[1:] // size)
        cells = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
        windows = ops.index_select(x, dim, constant(cells.ravel()))
        with variant(FIRST):
            x = ops.max(reshape(windows, (*x.shape[:dim], *cells.shape, *x.shape[dim + 1 :])), dim + 1)
    return (x,)
