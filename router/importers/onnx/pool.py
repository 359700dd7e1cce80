"""Pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ir import DType
from router import ops
from router.gradients.variants import FIRST, variant
from router.importers.onnx.table import Node, Refusal, capture, direct, permute, rule, widened
from router.importers.onnx.window import padding, spatial_rank
from router.shorthands import cast, reshape
from router.tensor import Tensor

direct(GlobalAveragePool=lambda x: ops.mean(x, tuple(range(2, x.ndim)), keepdim=True))


@rule("GlobalMaxPool")
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    with variant(FIRST):
        return ops.max(x, tuple(range(2, x.ndim)), keepdim=True)


def _pooled(
    x: Tensor, functions: Sequence[Callable[..., Tensor]], options: dict[str, Sequence[Any]], **flags: bool
) -> Tensor:
    """Pools with the function for one axis or for two. A box of three is pooled by planes, and then along its depth."""

    def over(x: Tensor, axes: slice) -> Tensor:
        return functions[x.ndim - 3](x, **{name: values[axes] for name, values in options.items()}, **flags)

    if spatial_rank(x) < 3:
        return over(x, slice(None))
    batch, channels, depth = x.shape[:3]
    planes = over(reshape(x, (batch, channels * depth, *x.shape[3:])), slice(1, None))
    lines = permute(reshape(planes, (batch * channels, depth, math.prod(planes.shape[2:]))), (0, 2, 1))
    lines = permute(over(lines, slice(1)), (0, 2, 1))
    return reshape(lines, (batch, channels, lines.shape[1], *planes.shape[2:]))


@rule("AveragePool")
def average_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if any(gap != 1 for gap in dilations):
        raise Refusal("dilations are not supported")
    options: dict[str, Sequence[Any]] = {
        "kernel_size": kernel_shape,
        "stride": strides or [1] * len(kernel_shape),
        "padding": padding(x, kernel_shape, strides, dilations, pads, auto_pad),
    }
    flags = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    return (widened(_pooled) if x.ndim == 5 else _pooled)(x, (ops.avg_pool1d, ops.avg_pool2d), options, **flags)


@rule("MaxPool")
def max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
) -> Tensor | tuple[Tensor, Tensor]:
    options: dict[str, Any] = {
        "kernel_size": kernel_shape,
        "stride": strides or [1] * len(kernel_shape),
        "padding": padding(x, kernel_shape, strides, dilations, pads, auto_pad),
        "dilation": dilations or [1] * len(kernel_shape),
    }
    real = x if x.dtype.is_float else cast(x, DType.F32)
    if not node.wants(1):
        return cast(_pooled(real, (ops.max_pool1d, ops.max_pool2d), options, ceil_mode=bool(ceil_mode)), x.dtype)
    function = (ops.max_pool1d_with_indices, ops.max_pool2d_with_indices)[spatial_rank(x, 2) - 1]
    values, places = function(real, **options, ceil_mode=bool(ceil_mode))
    if storage_order and x.ndim == 4:
        places = places % x.shape[3] * x.shape[2] + places // x.shape[3]
    planes = reshape(capture().arange(x.shape[0] * x.shape[1]), x.shape[:2] + (1,) * (x.ndim - 2))
    return cast(values, x.dtype), places + planes * math.prod(x.shape[2:])  # ONNX counts through the whole tensor.
