"""Resampling an image."""

from typing import Self

import attrs

from ir.ops import check
from ir.ops.pool import resized
from ir.ops.window import Spatial
from ir.options import InterpolateOptions, Sizes
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr

MODES = ("nearest", "nearest_exact", "bilinear", "bicubic", "lanczos3")


def _checked(op: check.Op, given: InterpolateOptions) -> InterpolateOptions:
    mode = check.choice(op, "mode", check.instance(op, given, InterpolateOptions).mode, MODES)
    return InterpolateOptions(mode, check.flag(op, "align_corners", given.align_corners))


@attrs.frozen
class InterpolateOpIr(Spatial):
    """Resamples ``[batch, channels, height, width]`` to ``output_size``."""

    x: TensorIr
    output_size: Shape
    options: InterpolateOptions
    out: Output

    @classmethod
    def create(cls, x: TensorIr, output_size: Sizes, options: InterpolateOptions, new: NewHandle) -> Self:
        shape = resized(cls, 2, x, output_size)
        return cls(x, shape[2:], _checked(cls, options), TensorIr(new(), shape, x.dtype))


@attrs.frozen
class InterpolateBackwardOpIr(Spatial):
    """The gradient of ``interpolate``."""

    x: TensorIr
    output_grad: TensorIr
    output_size: Shape
    options: InterpolateOptions
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, output_grad: TensorIr, output_size: Sizes, options: InterpolateOptions, new: NewHandle
    ) -> Self:
        shape = resized(cls, 2, x, output_size)
        check.exactly(cls, "output_grad", output_grad, x.dtype, shape)
        return cls(x, output_grad, shape[2:], _checked(cls, options), check.like(x, new))
