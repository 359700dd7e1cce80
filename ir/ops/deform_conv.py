"""Deformable convolution, in torchvision's layout."""

import math
from typing import Self

import attrs

from ir.dim import surely
from ir.ops import check
from ir.ops.conv import Convolving, check_groups, kernel_of
from ir.ops.window import Window
from ir.options import DeformConvOptions
from ir.schema import OptionalOutput, Output
from ir.tensor import NewHandle, Shape, TensorIr


def _infer(
    op: check.Op,
    x: TensorIr,
    offset: TensorIr,
    weight: TensorIr,
    mask: TensorIr | None,
    bias: TensorIr | None,
    given: DeformConvOptions,
) -> tuple[DeformConvOptions, Shape]:
    """The options in their long form, and the output's shape."""
    kernel = kernel_of(op, 2, x, weight, "[out, in / weight_groups, height, width]")
    check.instance(op, given, DeformConvOptions)
    weight_groups = check_groups(op, x, weight, "weight_groups", given.weight_groups)
    offset_groups = check.integer(op, "offset_groups", given.offset_groups, 1)
    if surely(x.shape[1] % offset_groups != 0):
        raise op.invalid(f"x {x} has {x.shape[1]} channels, which offset_groups={offset_groups} does not divide")
    window = Window.over(op, x, kernel, given.stride, given.padding, given.dilation)
    batch, taps, positions = x.shape[0], offset_groups * math.prod(kernel), window.positions(op, x)
    check.exactly(op, "offset", offset, x.dtype, (batch, 2 * taps, *positions))
    check.optional(op, "mask", mask, x.dtype, (batch, taps, *positions))
    check.optional(op, "bias", bias, x.dtype, weight.shape[:1])
    options = DeformConvOptions(window.stride, window.padding, window.dilation, weight_groups, offset_groups)
    return options, (batch, weight.shape[0], *positions)


@attrs.frozen
class DeformConv2dOpIr(Convolving):
    """A convolution whose taps are moved by ``offset``, sampled bilinearly and scaled by ``mask``."""

    x: TensorIr
    offset: TensorIr
    weight: TensorIr
    mask: TensorIr | None
    bias: TensorIr | None
    options: DeformConvOptions
    out: Output

    @classmethod
    def create(
        cls,
        x: TensorIr,
        offset: TensorIr,
        weight: TensorIr,
        mask: TensorIr | None,
        bias: TensorIr | None,
        options: DeformConvOptions,
        new: NewHandle,
    ) -> Self:
        options, shape = _infer(cls, x, offset, weight, mask, bias, options)
        return cls(x, offset, weight, mask, bias, options, TensorIr(new(), shape, x.dtype))


@attrs.frozen
class DeformConv2dBackwardOpIr(Convolving):
    """A deformable convolution's gradient for each input that it has."""

    x: TensorIr
    offset: TensorIr
    weight: TensorIr
    mask: TensorIr | None
    bias: TensorIr | None
    output_grad: TensorIr
    options: DeformConvOptions
    x_grad: Output
    offset_grad: Output
    weight_grad: Output
    mask_grad: OptionalOutput
    bias_grad: OptionalOutput

    @classmethod
    def create(
        cls,
        x: TensorIr,
        offset: TensorIr,
        weight: TensorIr,
        mask: TensorIr | None,
        bias: TensorIr | None,
        output_grad: TensorIr,
        options: DeformConvOptions,
        new: NewHandle,
    ) -> Self:
        options, shape = _infer(cls, x, offset, weight, mask, bias, options)
        check.exactly(cls, "output_grad", output_grad, x.dtype, shape)
        grads = check.like(x, new), check.like(offset, new), check.like(weight, new)
        optional = mask and check.like(mask, new), bias and check.like(bias, new)
        return cls(x, offset, weight, mask, bias, output_grad, options, *grads, *optional)

    @property
    def flops(self) -> int:
        return 4 * self.output_grad.size * math.prod(self.weight.shape[1:])
