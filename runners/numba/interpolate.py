"""Interpolation."""

from ir.ops.interpolate import InterpolateBackwardOpIr, InterpolateOpIr
from ir.ops.resampling import Taps, adaptive_taps
from ir.tensor import Shape
from runners.numba.compiler.program import Builder
from runners.numba.compiler.views import View
from runners.numba.stencil import resampled
from runners.numba.table import lowering
from runners.numpy.interpolate import taps_of

_FEW_TAPS = 4


def _resized(builder: Builder, x: View, taps: list[Taps], shape: Shape) -> View:
    """With many taps for each element, it is less work to do one axis at a time."""
    down, across = taps
    if len(down.targets) * len(across.targets) <= _FEW_TAPS * max(x.shape[2] * x.shape[3], shape[2] * shape[3]):
        return resampled(builder, x, taps, shape=shape)
    same_columns, same_rows = (adaptive_taps(size, size) for size in (x.shape[3], shape[2]))
    return resampled(builder, x, [down, same_columns], [same_rows, across], shape=shape)


@lowering(InterpolateOpIr)
def interpolate(builder: Builder, op: InterpolateOpIr, x: View) -> View:
    return _resized(builder, x, taps_of(op), op.out.shape)


@lowering(InterpolateBackwardOpIr)
def interpolate_backward(builder: Builder, op: InterpolateBackwardOpIr, x: View, output_grad: View) -> View:
    return _resized(builder, output_grad, [taps.transposed() for taps in taps_of(op)], x.shape)
