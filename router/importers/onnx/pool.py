"""Pooling, and the ops that put windows back."""

import math
from collections.abc import Sequence
from typing import Any

from ir import AvgPool2dOpIr, DType
from ir.ops.window import Window
from router import ops
from router.gradients.variants import FIRST, variant
from router.importers import formulas, regions
from router.importers.onnx.table import Node, along, direct, ints, recorder, rule
from router.importers.onnx.window import spatial_rank, window_options
from router.importers.rules import Refusal, widened
from router.shorthands import cast, expand, reshape
from router.tensor import Tensor, own_handle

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
    if any(gap != 1 for gap in options["dilation"]):
        if ceil_mode and count_include_pad:
            raise Refusal("runtimes disagree on dilations together with ceil_mode and count_include_pad")
        return _dilated_average(x, options, count_include_pad)
    del options["dilation"]
    return pool(x, **options, count_include_pad=bool(count_include_pad))


@widened
def _dilated_average(x: Tensor, options: dict[str, Any], count_include_pad: int) -> Tensor:
    ones = recorder().ones((1, 1, *x.shape[2:]), x.dtype)
    return _window_sums(x, **options) / _window_sums(ones, **options, fill=count_include_pad)


def _window_sums(x: Tensor, *, kernel_size: Sequence[int], ceil_mode: bool, fill: int = 0, **moves: Any) -> Tensor:
    """As a convolution with ones. The padding holds ``fill``, and what ``ceil_mode`` adds after it holds 0."""
    convolve = (ops.conv1d, ops.conv2d, ops.conv3d)[spatial_rank(x) - 1]
    window = Window.over(AvgPool2dOpIr, own_handle(x), tuple(kernel_size), **moves)
    counts = window.positions(AvgPool2dOpIr, own_handle(x), ceil_mode)
    planes = reshape(x, (x.shape[0] * x.shape[1], 1, *x.shape[2:]))
    padded = ops.pad(planes, [(0, 0), (0, 0), *window.padding], value=fill)
    overhang = [(0, (step - 1) * ceil_mode) for step in window.stride]
    ones = recorder().ones((1, 1, *window.kernel), x.dtype)
    sums = convolve(padded, ones, stride=window.stride, dilation=window.dilation, padding=overhang)
    return reshape(sums[(..., *map(slice, counts))], (*x.shape[:2], *counts))


@rule("LpPool")
@widened
def lp_pool(
    node: Node, x: Tensor, *, kernel_shape: Sequence[int], ceil_mode: int = 0, p: int = 2, **window: Any
) -> Tensor:
    options = _pool_options(x, kernel_shape, ceil_mode, window)
    return formulas.norm(x, p, lambda terms: _window_sums(terms, **options))


@rule("GlobalLpPool")
@widened
def global_lp_pool(node: Node, x: Tensor, *, p: int = 2) -> Tensor:
    return formulas.norm(x, p, lambda terms: ops.sum(terms, tuple(range(2, x.ndim)), keepdim=True))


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


@rule("MaxUnpool")
def max_unpool(
    node: Node, x: Tensor, indices: Tensor, shape: Tensor | None = None, *, kernel_shape: Sequence[int], **window: Any
) -> Tensor:
    options = window_options(x, kernel_shape, **window)
    axes = zip(x.shape[2:], kernel_shape, options["stride"], options["padding"], strict=True)
    sizes = ints(shape, "shape") or [*x.shape[:2], *((n - 1) * step + taps - sum(pads) for n, taps, step, pads in axes)]
    zeros = recorder().zeros((math.prod(sizes),), x.dtype)
    return reshape(ops.scatter(zeros, 0, ops.flatten(indices), ops.flatten(x)), sizes)


@rule("Col2Im")
@widened
def columns_to_image(node: Node, x: Tensor, image_shape: Tensor, block_shape: Tensor, **window: Any) -> Tensor:
    """Adds each tap of each window to its place in the padded image, and then crops that."""
    sizes, kernel = ints(image_shape, "image_shape"), ints(block_shape, "block_shape")
    batch, channels, count = x.shape[0], x.shape[1] // math.prod(kernel), len(kernel)
    image = recorder().zeros((batch, channels, *sizes), x.dtype)
    moves = Window.over(AvgPool2dOpIr, own_handle(image), tuple(kernel), **window_options(image, kernel, **window))
    padded, places = ops.pad(image, [(0, 0), (0, 0), *moves.padding]), recorder().zeros((), DType.I64)
    for axis, windows in enumerate(moves.positions(AvgPool2dOpIr, own_handle(image))):
        taps = along(recorder().arange(kernel[axis]) * moves.dilation[axis], axis, 2 * count)
        starts = along(recorder().arange(windows) * moves.stride[axis], count + axis, 2 * count)
        places = places * padded.shape[2 + axis] + taps + starts
    columns = reshape(x, (batch, channels, places.size))
    sums = ops.scatter_add(ops.flatten(padded, 2), 2, expand(ops.flatten(places), columns.shape), columns)
    crop = [slice(begin, begin + size) for (begin, _), size in zip(moves.padding, sizes, strict=True)]
    return reshape(sums, padded.shape)[(..., *crop)]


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
