"""Interpolation, one axis at a time."""

from ir.dtype import Array
from ir.ops.interpolate import InterpolateBackwardOpIr, InterpolateOpIr
from ir.ops.resampling import Taps, interpolation_taps
from runners.numpy.resampling import resampled
from runners.numpy.table import kernel


def taps_of(op: InterpolateOpIr | InterpolateBackwardOpIr) -> list[Taps]:
    sizes = zip(op.x.shape[2:], op.output_size, strict=True)
    return [interpolation_taps(size, count, op.options) for size, count in sizes]


@kernel(InterpolateOpIr)
def interpolate(op: InterpolateOpIr, x: Array) -> Array:
    return resampled(x, taps_of(op), op.output_size, is_nearest=op.options.mode.startswith("nearest"))


@kernel(InterpolateBackwardOpIr)
def interpolate_backward(op: InterpolateBackwardOpIr, x: Array, output_grad: Array) -> Array:
    return resampled(output_grad, [taps.transposed() for taps in taps_of(op)], x.shape[2:])
