"""Pools."""

import math

import numpy as np

from ir.dtype import Array
from ir.ops import pool
from ir.ops.resampling import Taps, adaptive_taps
from ir.tensor import Shape
from runners.numba.compiler.emitters import fall_back_if
from runners.numba.compiler.flow import span, vectors, when
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.memory import MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import INDEX, Value
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue
from runners.numba.loops import fill, number
from runners.numba.reduction import sum_over
from runners.numba.stencil import Planes, find_max, resampled, sliding_taps
from runners.numba.table import lowering
from runners.numpy.pool import window_lengths
from runners.sums import is_long_sum


@lowering(pool.MaxPool, pool.MaxPoolWithIndices)
def max_pool(builder: Builder, op: pool.MaxPool | pool.MaxPoolWithIndices, x: View) -> tuple[View, ...]:
    planes, taps = Planes(x), sliding_taps(pool.window_of(op.options), x.shape[2:], op.out.shape[2:])
    results = [planes.empty(op.out.shape, dtype) for dtype in (x.dtype, *(t.dtype.numpy for t in op.outputs[1:]))]
    find_max(builder, planes.source(builder, x), taps, *map(planes.last, results))
    return tuple(results)


@lowering(pool.MaxPoolWithIndicesBackward)
def max_pool_backward(
    builder: Builder, op: pool.MaxPoolWithIndicesBackward, x: View, output_grad: View, indices: View
) -> View:
    if is_long_sum(op):
        raise NotCompilableError
    out = View.empty(x.shape, x.dtype)
    images = [view[:, :, None] if view.ndim == 3 else view for view in (output_grad, indices)]
    builder.launch(_scatter, x.shape[:2], *images, out.flat(2, out.ndim), width=TARGET.lanes(x.dtype))
    return out


def _scatter(task: list[Value], grad: MemRef, indices: MemRef, out: MemRef, *, width: int) -> None:
    grad, indices, out = (ref.part(*task) for ref in (grad, indices, out))
    for lanes in vectors(0, out.shape[0], width):
        out[lanes] = 0
    for row in span(0, grad.shape[0]):
        for column in span(0, grad.shape[1]):
            element = indices[row, column].to(INDEX)
            fall_back_if(~(inside := (element >= 0) & (element < out.shape[0])))
            with when(inside):
                out[element] += grad[row, column]


def _averaging(taps: Taps, lengths: Array) -> Taps:
    return taps._replace(weights=1 / lengths[taps.targets])


def _sliding(op: pool.AvgPool | pool.AvgPoolBackward, positions: Shape) -> list[Taps]:
    taps = sliding_taps(pool.window_of(op.options), op.x.shape[2:], positions)
    return list(map(_averaging, taps, window_lengths(op.options, op.x.shape[2:], positions)))


@lowering(pool.AvgPool)
def avg_pool(builder: Builder, op: pool.AvgPool, x: View) -> View:
    return resampled(builder, x, _sliding(op, op.out.shape[2:]), shape=op.out.shape)


@lowering(pool.AvgPoolBackward)
def avg_pool_backward(builder: Builder, op: pool.AvgPoolBackward, x: View, output_grad: View) -> View:
    taps = [axis.transposed() for axis in _sliding(op, output_grad.shape[2:])]
    return resampled(builder, output_grad, taps, shape=x.shape)


def _adaptive(sizes: Shape, counts: Shape) -> list[Taps]:
    return [_averaging(taps, np.bincount(taps.targets)) for taps in map(adaptive_taps, sizes, counts)]


@lowering(pool.AdaptiveAvgPool)
def adaptive_avg_pool(builder: Builder, op: pool.AdaptiveAvgPool, x: View) -> View:
    if math.prod(op.output_size) == 1:
        return sum_over(builder, [x], tuple(range(2, x.ndim)), op.out.shape, mean=True)
    return resampled(builder, x, _adaptive(x.shape[2:], op.output_size), shape=op.out.shape)


@lowering(pool.AdaptiveAvgPoolBackward)
def adaptive_avg_pool_backward(builder: Builder, op: pool.AdaptiveAvgPoolBackward, x: View, output_grad: View) -> View:
    if math.prod(output_grad.shape[2:]) == 1:
        epilogue = Epilogue.into(Planes(x).empty(x.shape, x.dtype))
        fill(builder, output_grad, epilogue.then("div", 0, number(math.prod(x.shape[2:]), x.dtype)))
        return epilogue.out
    taps = [axis.transposed() for axis in _adaptive(x.shape[2:], output_grad.shape[2:])]
    return resampled(builder, output_grad, taps, shape=x.shape)
