"""Interpolation and adaptive pools: by ONNX's own ops where those match ours, and otherwise tap by tap.

The model computes its own taps, as ``ir.ops.resampling`` defines them, so it does not grow with the tensors.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ir import ops
from ir.dim import ceil_div, dims_in, maximum, minimum, same, surely
from ir.dtype import DType
from ir.onnx.arithmetic import sinusoid, with_number
from ir.onnx.emitter import LONG_SUM, Emitter, Value, rule
from ir.ops.pool import AdaptiveAvgPool, AdaptiveAvgPoolBackward
from ir.ops.resampling import CUBIC_SLOPE, RADII
from ir.options import InterpolateOptions
from ir.tensor import Shape, TensorIr


class Taps(NamedTuple):
    """For each output position of one axis, the ``width`` input positions that it reads, and their f64 weights.

    An unused tap points past the end, which holds 0: a weight of 0 would not cancel a NaN or an infinity.
    """

    sources: Value
    weights: Value | None
    width: int


TapsOf = Callable[[Emitter, int, int], Taps]


def _adaptive_taps(g: Emitter, size: int, count: int) -> Taps:
    index = g.reshape(g.range(count), (count, 1))
    starts = g("Div", g("Mul", index, size), count)
    ends = g("Div", g("Add", g("Mul", index, size), size + count - 1), count)
    width = ceil_div(size + count - (1 if dims_in(size, count) else math.gcd(size, count)), count)
    sources = g("Add", starts, g.range(width))
    weights = g("Reciprocal", g.cast(g("Sub", ends, starts), DType.F64))
    return Taps(g("Where", g("Less", sources, ends), sources, size), weights, width)


def _interpolation_taps(options: InterpolateOptions, g: Emitter, size: int, count: int) -> Taps:
    index = g.reshape(g.range(count), (count, 1))
    if options.mode not in RADII:
        positions = g("Add", g("Mul", index, 2 * size), size * (options.mode == "nearest_exact"))
        return Taps(g("Div", positions, 2 * count), None, 1)
    if options.align_corners:
        centres = g("Div", g.cast(g("Mul", index, size - 1), DType.F64), maximum(count - 1, 1))
    else:
        centres = g("Div", g.cast(g("Add", g("Mul", index, 2 * size), size - count), DType.F64), 2 * count)
    if options.mode == "bilinear":
        centres = g("Max", centres, 0)
    radius = RADII[options.mode]
    positions = g("Add", g("Floor", centres), g.constant(range(1 - radius, radius + 1), DType.F64))
    weights = _FILTERS[options.mode](g, g("Abs", g("Sub", positions, centres)))
    sources = g.cast(positions, DType.I64)
    nearest = g("Clip", sources, 0, size - 1)
    if options.mode != "lanczos3":
        return Taps(nearest, weights, 2 * radius)
    inside = g("Equal", sources, nearest)
    weights = g("Where", inside, weights, 0)
    return Taps(
        g("Where", inside, sources, size), g("Div", weights, g("ReduceSum", weights, g.constant([1]))), 2 * radius
    )


def _cubic(g: Emitter, distance: Value) -> Value:
    def polynomial(*terms: float) -> Value:
        values = [g.value(term, DType.F64) for term in terms]
        return functools.reduce(lambda total, term: g("Add", g("Mul", total, distance), term), values)

    a = CUBIC_SLOPE
    near, far = polynomial(a + 2, -a - 3, 0, 1), polynomial(a, -5 * a, 8 * a, -4 * a)
    return g("Where", g("LessOrEqual", distance, 1), near, far)


def _lanczos(g: Emitter, distance: Value) -> Value:
    angles = (g("Max", g("Mul", distance, math.pi / period), 1e-20) for period in (1, 3))
    return g("Mul", *(g("Div", sinusoid(g, "Sin", angle), angle) for angle in angles))


_FILTERS = {"bilinear": lambda g, distance: g("Sub", 1, distance), "bicubic": _cubic, "lanczos3": _lanczos}


def _steps(start: Shape, end: Shape) -> list[tuple[Shape, int]]:
    """Each axis to resize, with the shape before that. Those that shrink come first, which saves memory."""
    steps, shape = [], list(start)
    axes = [axis for axis, size in enumerate(start[2:], 2) if not same(size, end[axis])]
    for axis in sorted(axes, key=lambda axis: 1 if dims_in(start[axis], end[axis]) else end[axis] / start[axis]):
        steps.append((tuple(shape), axis))
        shape[axis] = end[axis]
    return steps


def _weighted(g: Emitter, terms: Value, weights: Value) -> Value:
    return g("Mul", terms, g("Unsqueeze", g.cast(weights, terms.dtype), g.constant([-1])))


def _resampled(g: Emitter, x: TensorIr, target: Shape, taps_of: TapsOf) -> Value:
    out = g.value(x)
    for shape, axis in _steps(x.shape, target):
        taps = taps_of(g, shape[axis], target[axis])
        lines = g.reshape(out, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))
        if taps.weights is None:
            out = g("Gather", lines, taps.sources, axis=1)
        else:
            terms = g("Gather", g.pad(g.for_sum(lines, taps.width), ((0, 0), (0, 1), (0, 0))), taps.sources, axis=1)
            out = g("ReduceSum", _weighted(g, terms, taps.weights), g.constant([2]))
    return g.reshape(out, target)


def _resampled_backward(g: Emitter, grad: TensorIr, target: Shape, taps_of: TapsOf) -> Value:
    """The gradient of ``_resampled``."""
    out = g.value(grad)
    for shape, axis in _steps(grad.shape, target):
        size, count, before, after = target[axis], shape[axis], math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        taps = taps_of(g, size, count)
        terms = g.reshape(g.for_sum(out, count * taps.width // size), (before, count, 1, after))
        terms = terms if taps.weights is None else _weighted(g, terms, taps.weights)
        terms = g("Expand", terms, g.constant((before, count, taps.width, after)))
        flat = (before, count * taps.width, after)
        sources = g("Expand", g.reshape(taps.sources, (-1, 1)), g.constant(flat))
        zeros = g.full(0, terms.dtype, (before, size + 1, after))
        out = g.slice(g("ScatterElements", zeros, sources, g.reshape(terms, flat), axis=1, reduction="add"), 1, 0, size)
    return g.reshape(out, target)


@rule(AdaptiveAvgPool)
def adaptive_avg_pool(g: Emitter, op: AdaptiveAvgPool) -> Value:
    pairs = list(zip(op.x.shape[2:], op.output_size, strict=True))
    kernel = [size // count for size, count in pairs]
    if all(same(size % count, 0) for size, count in pairs):
        if op.x.dtype is DType.F32 and surely(math.prod(kernel) <= LONG_SUM) and surely(op.x.shape[1] > 0):
            if same(math.prod(op.output_size), 1):
                return g("GlobalAveragePool", op.x)
            if not dims_in(kernel):
                return g("AveragePool", op.x, kernel_shape=kernel, strides=kernel)
        axes = [number for pair in zip(op.output_size, kernel, strict=True) for number in pair]
        windows = g.reshape(g.cast(op.x, DType.F64), (*op.x.shape[:2], *axes))
        sums = g("ReduceSum", windows, g.constant(range(3, len(axes) + 2, 2)))
        return with_number(g, "Div", sums, math.prod(kernel), op.out.shape)
    return _resampled(g, op.x, op.out.shape, _adaptive_taps)


@rule(AdaptiveAvgPoolBackward)
def adaptive_avg_pool_backward(g: Emitter, op: AdaptiveAvgPoolBackward) -> Value:
    return _resampled_backward(g, op.output_grad, op.x.shape, _adaptive_taps)


@rule(ops.InterpolateOpIr)
def interpolate(g: Emitter, op: ops.InterpolateOpIr) -> Value:
    is_short = surely(maximum(*op.x.shape[2:]) <= 256)  # Resize's positions are in f32, too coarse on a long axis.
    if op.options.mode == "bilinear" and op.x.dtype is DType.F32 and is_short and surely(minimum(*op.output_size) > 1):
        placing = "align_corners" if op.options.align_corners else "half_pixel"
        g.guard(lambda: g("Not", g("Less", g("Abs", g("ReduceSum", op.x)), math.inf)))
        return g(
            "Resize", op.x, None, None, g.constant(op.out.shape), mode="linear", coordinate_transformation_mode=placing
        )
    return _resampled(g, op.x, op.out.shape, functools.partial(_interpolation_taps, op.options))


@rule(ops.InterpolateBackwardOpIr)
def interpolate_backward(g: Emitter, op: ops.InterpolateBackwardOpIr) -> Value:
    return _resampled_backward(g, op.output_grad, op.x.shape, functools.partial(_interpolation_taps, op.options))
