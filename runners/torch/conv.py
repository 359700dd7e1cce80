"""Convolutions and their gradients."""

import torch
from torch import Tensor

from ir.ops.conv import Conv, ConvBackward, ConvBiasBackward
from runners.torch.table import kernel
from runners.torch.window import cropped, padded, split_padding


@kernel(Conv)
def conv(op: Conv, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    options, (even, rest) = op.options, split_padding(op.options.padding)
    return torch.convolution(
        padded(x, rest), weight, bias, options.stride, even, options.dilation, False, [0] * op.spatial, options.groups
    )


@kernel(ConvBackward)
def conv_backward(op: ConvBackward, x: Tensor, weight: Tensor, output_grad: Tensor) -> Tensor:
    options, (even, rest), for_x = op.options, split_padding(op.options.padding), op.target == "x"
    geometry = options.stride, even, options.dilation, False, [0] * op.spatial, options.groups
    grads: list[Tensor] = torch.ops.aten.convolution_backward(
        output_grad, padded(x, rest), weight, None, *geometry, [for_x, not for_x, False]
    )
    return cropped(grads[0], rest) if for_x else grads[1]


@kernel(ConvBiasBackward)
def conv_bias_backward(op: ConvBiasBackward, x: Tensor, bias: Tensor, output_grad: Tensor) -> Tensor:
    return output_grad.sum([0, *range(2, output_grad.ndim)])
