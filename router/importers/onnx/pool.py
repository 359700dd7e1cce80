"""Pooling."""

import math
from collections.abc import Sequence
from typing import Any

from ir import DType
from router import ops
from router.gradients.variants import FIRST, variant
from router.importers import formulas
from router.importers.onnx.table import Node, direct, recorder, rule
from router.importers.onnx.window import padding, spatial_rank
from router.importers.rules import Refusal, widened
from router.shorthands import cast, reshape
from router.tensor import Tensor

direct(GlobalAveragePool=lambda x: ops.mean(x, tuple(range(2, x.ndim)), keepdim=True))


@rule("GlobalMaxPool")
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    with variant(FIRST):
        return ops.max(x, tuple(range(2, x.ndim)), keepdim=True)


def _window(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int], auto: str
) -> dict[str, Any]:
    pairs = padding(x, kernel, strides, dilations, pads, auto)
    return {"kernel_size": kernel, "stride": strides or [1] * len(kernel), "padding": pairs}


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
    pool = (ops.avg_pool1d, ops.avg_pool2d, widened(formulas.pool3d(ops.avg_pool2d)))[spatial_rank(x) - 1]
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    return pool(x, **window, ceil_mode=bool(ceil_mode), count_include_pad=bool(count_include_pad))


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
    options = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    options |= {"dilation": dilations or [1] * len(kernel_shape), "ceil_mode": bool(ceil_mode)}
    real = x if x.dtype.is_float else cast(x, DType.F32)
    if not node.wants(1):
        pool = (ops.max_pool1d, ops.max_pool2d, formulas.pool3d(ops.max_pool2d))[spatial_rank(x) - 1]
        return cast(pool(real, **options), x.dtype)
    function = (ops.max_pool1d_with_indices, ops.max_pool2d_with_indices)[spatial_rank(x, 2) - 1]
    values, indices = function(real, **options)
    if storage_order and x.ndim == 4:
        indices = indices % x.shape[3] * x.shape[2] + indices // x.shape[3]
    planes = reshape(recorder().arange(x.shape[0] * x.shape[1]), x.shape[:2] + (1,) * (x.ndim - 2))
    return cast(values, x.dtype), indices + planes * math.prod(x.shape[2:])  # ONNX counts through the whole tensor.
