"""Transposed convolutions. Their gradients are a convolution's, with the input and the output swapped."""

import attrs
from torch import Tensor

from ir.ops.conv_transpose import ConvTranspose, ConvTransposeBackward, ConvTransposeXBackward
from ir.ops.window import Window
from runners.torch.conv import convolution, correlate, over_channels, weight_gradient
from runners.torch.table import kernel
from runners.torch.window import cropped, split_padding


@kernel(ConvTranspose)
def conv_transpose(op: ConvTranspose, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    options, (even, rest) = op.options, split_padding(op.options.padding)
    geometry = options.stride, even, options.dilation, True, options.padding_out, options.groups
    return cropped(over_channels(convolution(geometry), x, weight, bias, 0, options.groups), rest)


@kernel(ConvTransposeBackward)
def conv_transpose_backward(op: ConvTransposeBackward, x: Tensor, weight: Tensor, output_grad: Tensor) -> Tensor:
    options = op.options
    # What padding_out adds is in no window.
    padding = tuple(
        (begin, end - extra) for (begin, end), extra in zip(options.padding, options.padding_out, strict=True)
    )
    window = attrs.evolve(Window.of_conv(op), padding=padding)
    if isinstance(op, ConvTransposeXBackward):
        return correlate(output_grad, weight, None, window, options.groups)
    return weight_gradient(output_grad, weight, x, window, options.groups)
