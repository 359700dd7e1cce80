"""Pooling."""

import math
from collections.abc import Sequence
from typing import Any

from ir import DType
from router import ops
from router.gradients.variants import FIRST, variant
from router.importers import formulas, regions
from router.importers.onnx.table import Node, direct, recorder, rule
from router.importers.onnx.window import spatial_rank, window_options
from router.importers.rules import Refusal, widened
from router.shorthands import cast, reshape
from router.tensor import Tensor

direct(GlobalAveragePool=lambda x: ops.mean(x, tuple(range(2, x.ndim)), keepdim=True))


@rule("GlobalMaxPool")
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    with variant(FIRST):
        return ops.max(x, tuple(range(2, x.ndim)), keepdim=True)


def _pool_options(x: Tensor, kernel: Sequence[int], ceil_mode: int, window: dict[str, Any]) -> dict[str, Any]:
    return {"kernel_size": kernel, "ceil_mode": bool(ceil_mode), **window_options(x, kernel, **window)}


@rule("AveragePool")
def average_pool(
    node: Node, x: Tensor, *, kernel_shape: Sequence[int], ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Tensor:
    pool = (ops.avg_pool1d, ops.avg_pool2d, widened(formulas.pool3d(ops.avg_pool2d)))[spatial_rank(x) - 1]
    options = _pool_options(x, kernel_shape, ceil_mode, window)
    if any(gap != 1 for gap in options.pop("dilation")):
        raise Refusal("dilations are not supported")
    return pool(x, **options, count_include_pad=bool(count_include_pad))


@rule("MaxPool")
def max_pool(
    node: Node, x: Tensor, *, kernel_shape: Sequence[int], ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> Tensor | tuple[Tensor, Tensor]:
    options = _pool_options(x, kernel_shape, ceil_mode, window)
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


@rule("RoiAlign")
def roi_align(
    node: Node,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    aligned = node.opset >= 16 and {"half_pixel": True, "output_half_pixel": False}[coordinate_transformation_mode]
    size, largest = (output_height, output_width), {"avg": False, "max": True}[mode]
    return regions.roi_align(
        x, boxes, images, size, scale=spatial_scale, samples=sampling_ratio, aligned=aligned, largest=largest
    )
