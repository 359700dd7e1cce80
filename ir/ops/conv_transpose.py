"""Transposed convolutions in 1, 2 and 3 dimensions, and their gradients."""

import math
from typing import Any, Self

import attrs

from ir.dim import surely
from ir.ops import check
from ir.ops.conv import ConvBiasBackward, Convolving, kernel_of
from ir.ops.window import pairs, per_axis
from ir.options import ConvTransposeOptions
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr


def _infer(
    op: check.Op, spatial: int, x: TensorIr, weight: TensorIr, given: ConvTransposeOptions
) -> tuple[ConvTransposeOptions, Shape]:
    """The options in their long form, and the output's shape."""
    kernel = kernel_of(op, spatial, x, weight, "[in, out / groups, *kernel]")
    groups = check.integer(op, "groups", check.instance(op, given, ConvTransposeOptions).groups, 1)
    if surely(x.shape[1] != weight.shape[0]):
        raise op.invalid(f"x {x} has {x.shape[1]} channels, but weight {weight} takes {weight.shape[0]}")
    if surely(x.shape[1] % groups != 0):
        raise op.invalid(f"x {x} has {x.shape[1]} channels, which groups={groups} does not divide")
    options = ConvTransposeOptions(
        per_axis(op, "stride", given.stride, spatial),
        pairs(op, given.padding, spatial),
        per_axis(op, "padding_out", given.padding_out, spatial, least=0),
        per_axis(op, "dilation", given.dilation, spatial),
        groups,
    )
    sizes = []
    for size, taps, step, crop, extra, gap in zip(
        x.shape[2:], kernel, options.stride, options.padding, options.padding_out, options.dilation, strict=True
    ):
        if surely(extra >= step) and surely(extra >= gap):
            raise op.invalid(f"padding_out {extra} must be less than stride {step} or dilation {gap}")
        sizes.append((size - 1) * step + (taps - 1) * gap + 1 + extra - sum(crop))
        if surely(size < 1) or surely(sizes[-1] < 1):
            raise op.invalid(f"x {x} and weight {weight} leave no output after padding {list(options.padding)}")
    return options, check.shape(op, (x.shape[0], weight.shape[1] * groups, *sizes))


class Transposed(Convolving):
    """A transposed convolution, or one of its gradients."""

    @property
    def flops(self: Any) -> int:
        count: int = 2 * self.x.size * math.prod(self.weight.shape[1:])
        return count

    def _unpadded_shape(self: Any) -> Shape:
        batch, channels, *sizes = self.x.shape
        spread = [size * step for size, step in zip(sizes, self.options.stride, strict=True)]
        return (batch, max(channels, self.weight.shape[1] * self.options.groups), *spread)


@attrs.frozen
class ConvTranspose(Transposed):
    """Adds each element of ``x``, times ``weight``, to a window of the output.

    ``weight`` is ``[in, out / groups, *kernel]``.
    """

    x: TensorIr
    weight: TensorIr
    bias: TensorIr | None
    options: ConvTransposeOptions
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, weight: TensorIr, bias: TensorIr | None, options: ConvTransposeOptions, new: NewHandle
    ) -> Self:
        options, shape = _infer(cls, cls.spatial, x, weight, options)
        check.optional(cls, "bias", bias, x.dtype, shape[1:2])
        return cls(x, weight, bias, options, TensorIr(new(), shape, x.dtype))


@attrs.frozen
class ConvTransposeBackward(Transposed):
    """A transposed convolution's gradient for ``x`` or for ``weight``."""

    x: TensorIr
    weight: TensorIr
    output_grad: TensorIr
    options: ConvTransposeOptions
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, weight: TensorIr, output_grad: TensorIr, options: ConvTransposeOptions, new: NewHandle
    ) -> Self:
        options, shape = _infer(cls, cls.spatial, x, weight, options)
        check.exactly(cls, "output_grad", output_grad, x.dtype, shape)
        target = x if issubclass(cls, ConvTransposeXBackward) else weight
        return cls(x, weight, output_grad, options, check.like(target, new))


class ConvTransposeXBackward(ConvTransposeBackward):
    """A transposed convolution's gradient for ``x``."""


class ConvTransposeWeightBackward(ConvTransposeBackward):
    """A transposed convolution's gradient for ``weight``."""


class ConvTranspose1dOpIr(ConvTranspose):
    spatial = 1


class ConvTranspose2dOpIr(ConvTranspose):
    spatial = 2


class ConvTranspose3dOpIr(ConvTranspose):
    spatial = 3


class ConvTranspose1dXBackwardOpIr(ConvTransposeXBackward):
    spatial = 1


class ConvTranspose2dXBackwardOpIr(ConvTransposeXBackward):
    spatial = 2


class ConvTranspose3dXBackwardOpIr(ConvTransposeXBackward):
    spatial = 3


class ConvTranspose1dWeightBackwardOpIr(ConvTransposeWeightBackward):
    spatial = 1


class ConvTranspose2dWeightBackwardOpIr(ConvTransposeWeightBackward):
    spatial = 2


class ConvTranspose3dWeightBackwardOpIr(ConvTransposeWeightBackward):
    spatial = 3


class ConvTranspose1dBiasBackwardOpIr(ConvBiasBackward):
    spatial = 1


class ConvTranspose2dBiasBackwardOpIr(ConvBiasBackward):
    spatial = 2


class ConvTranspose3dBiasBackwardOpIr(ConvBiasBackward):
    spatial = 3
