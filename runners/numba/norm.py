"""Softmax and the norms: a few passes over each row, which stays in the cache meanwhile."""

import functools
import math
import operator

import ir
from runners.numba.compiler.flow import vectors
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import exp_nonpositive, log, max_of, reduce_lanes, sum_of
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import Value, Variable, constant, intrinsic
from runners.numba.compiler.views import View, coalesced
from runners.numba.elementwise import per_channel
from runners.numba.epilogue import Epilogue, Fuse, Steps, apply_epilogue
from runners.numba.loops import contiguous, fill, unit_stride
from runners.numba.table import lowering


def _width(row: int, x: View) -> int:
    return TARGET.lanes(x.dtype) * (4 if row >= 256 else 1)


@lowering(ir.SoftmaxOpIr, ir.LogSoftmaxOpIr)
def softmax(builder: Builder, op: ir.SoftmaxOpIr | ir.LogSoftmaxOpIr, x: View) -> View:
    rows = unit_stride(builder, x.moved(op.dim, -1), -1)
    out, logarithm = View.empty(rows.shape, x.dtype), isinstance(op, ir.LogSoftmaxOpIr)
    builder.launch(_softmax, rows.shape[:-1], rows, out, width=_width(rows.shape[-1], x), logarithm=logarithm)
    return out.moved(-1, op.dim)


def _softmax(task: list[Value], rows: MemRef, results: MemRef, *, width: int, logarithm: bool) -> None:
    x, out, (count,) = rows.part(*task), results.part(*task), rows.shape[-1:]
    peaks = Variable(constant(-math.inf, x.dtype, width))
    for lanes in vectors(0, count, width):
        peaks.set(max_of(lanes.masked(x[lanes], -math.inf), peaks))
    peak = reduce_lanes("fmax", peaks)

    def weight(lanes: Lanes) -> Value:
        out[lanes] = found = exp_nonpositive(x[lanes] - peak)
        return found

    denominator = sum_of(count, weight, x.dtype, width)
    correction = (log(denominator) if logarithm else 1 / denominator).to(x.dtype)
    for lanes in vectors(0, count, width):
        out[lanes] = x[lanes] - peak - correction if logarithm else out[lanes] * correction


def _standardised(builder: Builder, x: View, axes: int, epsilon: float, epilogue: Epilogue, *, centre: bool) -> None:
    """Gives each row, which is the last ``axes`` of ``x``, a mean square of 1, and with ``centre`` a mean of 0."""
    if len(coalesced([view.inner(x.ndim - axes) for view in (x, *epilogue.views)])[0].shape) > 1:
        copy = contiguous(builder, x)
        _standardised(builder, copy, axes, epsilon, Epilogue.into(copy), centre=centre)
        fill(builder, copy, epilogue)
        return
    rows, *targets = (view.flat(x.ndim - axes, x.ndim) for view in (x, *epilogue.views))
    rows, width = unit_stride(builder, rows, -1), _width(rows.shape[-1], x)
    grid = rows.shape[:-1]
    builder.launch(_standardise, grid, rows, targets, epsilon, width=width, centre=centre, steps=epilogue.steps)


def _standardise(
    task: list[Value], rows: MemRef, targets: list[MemRef], epsilon: Value, *, width: int, centre: bool, steps: Steps
) -> None:
    x, count = rows.part(*task), rows.shape[-1]
    assert isinstance(count, Value)
    means: list[Value] = []

    def centred(lanes: Lanes) -> Value:
        return functools.reduce(operator.sub, means, x[lanes])

    # The mean is taken twice: its rounding error matters when it is large compared with the deviation.
    for _ in range(2 * centre):
        means.append((sum_of(count, centred, x.dtype, width) / count.to(epsilon.dtype)).to(x.dtype))
    square = sum_of(count, lambda lanes: centred(lanes) * centred(lanes), x.dtype, width) / count.to(epsilon.dtype)
    scale = (1 / intrinsic("sqrt", square + epsilon)).to(x.dtype)
    for lanes in vectors(0, count, width):
        apply_epilogue(centred(lanes) * scale, [target.part(*task) for target in targets], lanes, steps)


def _affine(out: View, weight: View | None, bias: View | None) -> Epilogue:
    epilogue = Epilogue.into(out)
    return (epilogue if weight is None else epilogue.then("mul", 0, weight)).plus(bias)


@lowering(ir.LayerNormOpIr, takes_epilogue=True)
def layer_norm(builder: Builder, op: ir.LayerNormOpIr, x: View, gamma: View, beta: View | None, *, fuse: Fuse) -> View:
    epilogue = fuse(_affine(View.empty(x.shape, x.dtype), gamma, beta))
    _standardised(builder, x, 1, op.epsilon, epilogue, centre=True)
    return epilogue.out


@lowering(ir.RmsNormOpIr, takes_epilogue=True)
def rms_norm(builder: Builder, op: ir.RmsNormOpIr, x: View, weight: View | None, *, fuse: Fuse) -> View:
    epilogue = fuse(_affine(View.empty(x.shape, x.dtype), weight, None))
    _standardised(builder, x, len(op.normalized_shape), op.eps, epilogue, centre=False)
    return epilogue.out


@lowering(ir.GroupNormOpIr, takes_epilogue=True)
def group_norm(
    builder: Builder, op: ir.GroupNormOpIr, x: View, weight: View | None, bias: View | None, *, fuse: Fuse
) -> View:
    scale, shift = (view and per_channel(view, x.ndim) for view in (weight, bias))
    epilogue = fuse(_affine(View.empty(x.shape, x.dtype), scale, shift))
    groups = epilogue.viewed(View.split, 1, op.num_groups)
    _standardised(builder, x.split(1, op.num_groups), x.ndim - 1, op.eps, groups, centre=True)
    return epilogue.out
