"""Convolutions in 1, 2 and 3 dimensions, and their gradients."""

import math
from typing import Any, Self

import attrs

from ir.dim import surely
from ir.ops import check
from ir.ops.window import Spatial, Window, spatial_input
from ir.options import ConvOptions
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr


def kernel_of(op: check.Op, spatial: int, x: TensorIr, weight: TensorIr, layout: str) -> Shape:
    """The kernel's size, after checking the dtypes and ranks of ``x`` and ``weight``."""
    check.dtypes(op, check.FLOATS, x=x, weight=weight)
    spatial_input(op, "x", x, spatial)
    check.rank(op, "weight", weight, spatial + 2, layout)
    if surely(weight.size == 0):
        raise op.invalid(f"weight {weight} is empty")
    return weight.shape[2:]


def check_groups(op: check.Op, x: TensorIr, weight: TensorIr, name: str, groups: int) -> int:
    groups = check.integer(op, name, groups, 1)
    if surely(x.shape[1] != weight.shape[1] * groups):
        takes = weight.shape[1] * groups
        raise op.invalid(f"x {x} has {x.shape[1]} channels, but weight {weight} with {name}={groups} takes {takes}")
    if surely(weight.shape[0] % groups != 0):
        raise op.invalid(
            f"weight {weight} has {weight.shape[0]} output channels, which {name}={groups} does not divide"
        )
    return groups


def _infer(op: check.Op, spatial: int, x: TensorIr, weight: TensorIr, given: ConvOptions) -> tuple[ConvOptions, Shape]:
    kernel_of(op, spatial, x, weight, "[out, in / groups, *kernel]")
    return conv_geometry(op, x, weight, given)


def conv_geometry(op: check.Op, x: TensorIr, weight: TensorIr, given: ConvOptions) -> tuple[ConvOptions, Shape]:
    """The options in their long form, and the output's shape, for operands of the right rank."""
    groups = check_groups(op, x, weight, "groups", check.instance(op, given, ConvOptions).groups)
    window = Window.over(op, x, weight.shape[2:], given.stride, given.padding, given.dilation)
    options = ConvOptions(window.stride, window.padding, window.dilation, groups)
    return options, (x.shape[0], weight.shape[0], *window.positions(op, x))


class Convolving(Spatial):
    """An op with the ``x``, ``weight`` and ``options`` of a convolution. Its kernels make a padded copy of ``x``."""

    @property
    def flops(self: Any) -> int:
        count: int = 2 * self.out.size * math.prod(self.weight.shape[1:])
        return count

    def _unpadded_shape(self: Any) -> Shape:
        return tuple(self.x.shape)

    def _intermediate_size(self) -> int:
        (batch, channels, *sizes), window = self._unpadded_shape(), Window.of_conv(self)
        axes = zip(sizes, window.padding, window.span, strict=True)
        return batch * channels * math.prod(size + sum(pair) + span - 1 for size, pair, span in axes)


@attrs.frozen
class Conv(Convolving):
    """Cross-correlation of ``x`` with ``weight``, which is ``[out, in / groups, *kernel]``."""

    x: TensorIr
    weight: TensorIr
    bias: TensorIr | None
    options: ConvOptions
    out: Output

    @classmethod
    def create(cls, x: TensorIr, weight: TensorIr, bias: TensorIr | None, options: ConvOptions, new: NewHandle) -> Self:
        options, shape = _infer(cls, cls.spatial, x, weight, options)
        check.optional(cls, "bias", bias, x.dtype, shape[1:2])
        return cls(x, weight, bias, options, TensorIr(new(), shape, x.dtype))


@attrs.frozen
class ConvBackward(Convolving):
    """A convolution's gradient for ``x`` or for ``weight``."""

    x: TensorIr
    weight: TensorIr
    output_grad: TensorIr
    options: ConvOptions
    out: Output

    @classmethod
    def create(cls, x: TensorIr, weight: TensorIr, output_grad: TensorIr, options: ConvOptions, new: NewHandle) -> Self:
        options, shape = _infer(cls, cls.spatial, x, weight, options)
        check.exactly(cls, "output_grad", output_grad, x.dtype, shape)
        target = x if issubclass(cls, ConvXBackward) else weight
        return cls(x, weight, output_grad, options, check.like(target, new))

    @property
    def flops(self) -> int:
        return 2 * self.output_grad.size * math.prod(self.weight.shape[1:])


class ConvXBackward(ConvBackward):
    """A convolution's gradient for ``x``."""


class ConvWeightBackward(ConvBackward):
    """A convolution's gradient for ``weight``."""


@attrs.frozen
class ConvBiasBackward(Spatial):
    """The gradient for ``bias``: the sum of ``output_grad`` over all but its channels."""

    x: TensorIr
    bias: TensorIr
    output_grad: TensorIr
    out: Output

    @classmethod
    def create(cls, x: TensorIr, bias: TensorIr, output_grad: TensorIr, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x, bias=bias, output_grad=output_grad)
        spatial_input(cls, "x", x, cls.spatial)
        spatial_input(cls, "output_grad", output_grad, cls.spatial)
        check.exactly(cls, "bias", bias, dtype, output_grad.shape[1:2])
        check.exactly(cls, "output_grad", output_grad, dtype, x.shape[:1] + output_grad.shape[1:])
        return cls(x, bias, output_grad, check.like(bias, new))


class Conv1dOpIr(Conv):
    spatial = 1


class Conv2dOpIr(Conv):
    spatial = 2


class Conv3dOpIr(Conv):
    spatial = 3


class Conv1dXBackwardOpIr(ConvXBackward):
    spatial = 1


class Conv2dXBackwardOpIr(ConvXBackward):
    spatial = 2


class Conv3dXBackwardOpIr(ConvXBackward):
    spatial = 3


class Conv1dWeightBackwardOpIr(ConvWeightBackward):
    spatial = 1


class Conv2dWeightBackwardOpIr(ConvWeightBackward):
    spatial = 2


class Conv3dWeightBackwardOpIr(ConvWeightBackward):
    spatial = 3


class Conv1dBiasBackwardOpIr(ConvBiasBackward):
    spatial = 1


class Conv2dBiasBackwardOpIr(ConvBiasBackward):
    spatial = 2


class Conv3dBiasBackwardOpIr(ConvBiasBackward):
    spatial = 3
