"""Interpolation."""

from ir.ops.interpolate import InterpolateBackwardOpIr, InterpolateOpIr
from ir.ops.resampling import Taps, adaptive_taps
from ir.tensor import Shape
from runners.numba.compiler.program import Stage
from runners.numba.compiler.views import View
from runners.numba.stencil import resampled
from runners.numba.table import stager
from runners.numpy.interpolate import taps_of

_FEW_TAPS = 4


def _resized(stage: Stage, x: View, taps: list[Taps], shape: Shape) -> View:
    """With many taps for each cell, it is less work to do one axis at a time."""
    down, across = taps
    if len(down.targets) * len(across.targets) <= _FEW_TAPS * max(x.shape[2] * x.shape[3], shape[2] * shape[3]):
        return resampled(stage, x, taps, shape=shape)
    same_columns, same_rows = (adaptive_taps(size, size) for size in (x.shape[3], shape[2]))
    return resampled(stage, x, [down, same_columns], [same_rows, across], shape=shape)


@stager(InterpolateOpIr)
def interpolate(stage: Stage, op: InterpolateOpIr, x: View) -> View:
    return _resized(stage, x, taps_of(op), op.out.shape)


@stager(InterpolateBackwardOpIr)
def interpolate_backward(stage: Stage, op: InterpolateBackwardOpIr, x: View, output_grad: View) -> View:
    return _resized(stage, output_grad, [taps.transposed() for taps in taps_of(op)], x.shape)
