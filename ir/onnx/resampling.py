"""Interpolation and adaptive pools: by ONNX's own ops where those are ours, and else tap by tap."""

import math

import numpy as np

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule
from ir.ops.pool import AdaptiveAvgPool, AdaptiveAvgPoolBackward
from ir.ops.resampling import Taps, adaptive_taps, interpolation_taps
from ir.tensor import Shape, TensorIr


def _resampled(g: Emitter, x: TensorIr, shape: Shape, axes: list[Taps]) -> Value:
    out, sizes = g.value(x), list(x.shape)
    for axis, taps in enumerate(axes, 2):
        along = (-1,) + (1,) * (x.ndim - axis - 1)
        out = g("Gather", out, g.constant(taps.sources), axis=axis)
        if (taps.weights != 1).any():
            out = g("Mul", out, g.constant(taps.weights.reshape(along), x.dtype))
        sizes[axis] = len(taps.targets)
        if not np.array_equal(taps.targets, np.arange(shape[axis])):
            targets = g("Expand", g.constant(taps.targets.reshape(along)), g.constant(sizes))
            zeros = g("Expand", g.value(0, x.dtype), g.constant((*shape[: axis + 1], *sizes[axis + 1 :])))
            out = g("ScatterElements", zeros, targets, out, axis=axis, reduction="add")
        sizes[axis] = shape[axis]
    return out


def _means(size: int, count: int) -> Taps:
    taps = adaptive_taps(size, count)
    return taps._replace(weights=1 / np.bincount(taps.targets)[taps.targets])


@rule(AdaptiveAvgPool)
def adaptive_avg_pool(g: Emitter, op: AdaptiveAvgPool) -> Value:
    pairs = list(zip(op.x.shape[2:], op.output_size, strict=True))
    if op.x.dtype is DType.F32 and math.prod(op.output_size) == 1:
        return g("GlobalAveragePool", op.x)
    if op.x.dtype is DType.F32 and not any(size % count for size, count in pairs):
        kernel = [size // count for size, count in pairs]
        return g("AveragePool", op.x, kernel_shape=kernel, strides=kernel)
    return _resampled(g, op.x, op.out.shape, [_means(*pair) for pair in pairs])


@rule(AdaptiveAvgPoolBackward)
def adaptive_avg_pool_backward(g: Emitter, op: AdaptiveAvgPoolBackward) -> Value:
    pairs = zip(op.x.shape[2:], op.output_grad.shape[2:], strict=True)
    return _resampled(g, op.output_grad, op.x.shape, [_means(*pair).transposed() for pair in pairs])


@rule(ops.InterpolateOpIr)
def interpolate(g: Emitter, op: ops.InterpolateOpIr) -> Value:
    # Resize works out its positions in f32, which is too coarse on a long axis.
    if (
        op.options.mode == "bilinear"
        and op.x.dtype is DType.F32
        and max(op.x.shape[2:]) <= 256
        and min(op.output_size) > 1
    ):
        placing = "align_corners" if op.options.align_corners else "half_pixel"
        g.doubt(lambda: g("Not", g("Less", g("Abs", g("ReduceSum", op.x)), math.inf)))
        return g(
            "Resize", op.x, None, None, g.constant(op.out.shape), mode="linear", coordinate_transformation_mode=placing
        )
    pairs = zip(op.x.shape[2:], op.output_size, strict=True)
    return _resampled(g, op.x, op.out.shape, [interpolation_taps(*pair, op.options) for pair in pairs])


@rule(ops.InterpolateBackwardOpIr)
def interpolate_backward(g: Emitter, op: ops.InterpolateBackwardOpIr) -> Value:
    pairs = zip(op.x.shape[2:], op.output_size, strict=True)
    return _resampled(
        g, op.output_grad, op.x.shape, [interpolation_taps(*pair, op.options).transposed() for pair in pairs]
    )
