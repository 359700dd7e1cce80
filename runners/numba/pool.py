"""Pools."""

import math

import numpy as np

from ir.dtype import Array
from ir.ops.pool import (
    AdaptiveAvgPool,
    AdaptiveAvgPoolBackward,
    AvgPool,
    AvgPoolBackward,
    MaxPool,
    MaxPoolWithIndices,
    MaxPoolWithIndicesBackward,
    window_of,
)
from ir.ops.resampling import Taps, adaptive_taps
from ir.tensor import Shape
from runners.numba.compiler.flow import either, span, vectors
from runners.numba.compiler.kernels import give_up_if
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.memory import Cells
from runners.numba.compiler.program import Stage, UnfitError
from runners.numba.compiler.values import INDEX, Value
from runners.numba.compiler.views import View
from runners.numba.loops import fill, number
from runners.numba.reduction import add_up
from runners.numba.sink import Sink
from runners.numba.stencil import Planes, find_largest, resampled, sliding_taps
from runners.numba.table import stager
from runners.numpy.pool import window_lengths
from runners.sums import is_long_sum


@stager(MaxPool, MaxPoolWithIndices)
def max_pool(stage: Stage, op: MaxPool | MaxPoolWithIndices, x: View) -> tuple[View, ...]:
    planes, taps = Planes(x), sliding_taps(window_of(op.options), x.shape[2:], op.out.shape[2:])
    results = [planes.empty(op.out.shape, dtype) for dtype in (x.dtype, *(t.dtype.numpy for t in op.outputs[1:]))]
    find_largest(stage, planes.last(planes.fit(stage, x)), taps, *map(planes.last, results))
    return tuple(results)


@stager(MaxPoolWithIndicesBackward)
def max_pool_backward(stage: Stage, op: MaxPoolWithIndicesBackward, x: View, output_grad: View, indices: View) -> View:
    if is_long_sum(op):
        raise UnfitError
    out = View.empty(x.shape, x.dtype)
    images = [view[:, :, None] if view.ndim == 3 else view for view in (output_grad, indices)]
    stage.launch(_scatter, x.shape[:2], *images, out.flat(2, out.ndim), width=TARGET.lanes(x.dtype))
    return out


def _scatter(place: list[Value], grad: Cells, indices: Cells, out: Cells, *, width: int) -> None:
    grad, indices, out = (cells.part(*place) for cells in (grad, indices, out))
    for lanes in vectors(0, out.shape[0], width):
        out[lanes] = 0
    for row in span(0, grad.shape[0]):
        for column in span(0, grad.shape[1]):
            cell = indices[row, column].to(INDEX)
            for inside in either(fits := (cell >= 0) & (cell < out.shape[0])):
                if inside:
                    out[cell] += grad[row, column]
                else:
                    give_up_if(~fits)


def _averaging(taps: Taps, lengths: Array) -> Taps:
    return taps._replace(weights=1 / lengths[taps.targets])


def _sliding(op: AvgPool | AvgPoolBackward, positions: Shape) -> list[Taps]:
    taps = sliding_taps(window_of(op.options), op.x.shape[2:], positions)
    return list(map(_averaging, taps, window_lengths(op.options, op.x.shape[2:], positions)))


@stager(AvgPool)
def avg_pool(stage: Stage, op: AvgPool, x: View) -> View:
    return resampled(stage, x, _sliding(op, op.out.shape[2:]), shape=op.out.shape)


@stager(AvgPoolBackward)
def avg_pool_backward(stage: Stage, op: AvgPoolBackward, x: View, output_grad: View) -> View:
    taps = [axis.transposed() for axis in _sliding(op, output_grad.shape[2:])]
    return resampled(stage, output_grad, taps, shape=x.shape)


def _adaptive(sizes: Shape, counts: Shape) -> list[Taps]:
    return [_averaging(taps, np.bincount(taps.targets)) for taps in map(adaptive_taps, sizes, counts)]


@stager(AdaptiveAvgPool)
def adaptive_avg_pool(stage: Stage, op: AdaptiveAvgPool, x: View) -> View:
    if math.prod(op.output_size) == 1:
        return add_up(stage, [x], tuple(range(2, x.ndim)), op.out.shape, mean=True)
    return resampled(stage, x, _adaptive(x.shape[2:], op.output_size), shape=op.out.shape)


@stager(AdaptiveAvgPoolBackward)
def adaptive_avg_pool_backward(stage: Stage, op: AdaptiveAvgPoolBackward, x: View, output_grad: View) -> View:
    if math.prod(output_grad.shape[2:]) == 1:
        sink = Sink.into(Planes(x).empty(x.shape, x.dtype))
        fill(stage, output_grad, sink.then("div", 0, number(math.prod(x.shape[2:]), x.dtype)))
        return sink.out
    taps = [axis.transposed() for axis in _adaptive(x.shape[2:], output_grad.shape[2:])]
    return resampled(stage, output_grad, taps, shape=x.shape)
