"""Transposed convolutions: a convolution with its input and its output's gradient swapped."""

from ir.dtype import Array
from ir.ops.conv_transpose import ConvTranspose, ConvTransposeWeightBackward, ConvTransposeXBackward
from ir.ops.window import Window
from runners.numpy.conv import correlate, input_gradient, weight_gradient
from runners.numpy.table import kernel


@kernel(ConvTranspose)
def conv_transpose(op: ConvTranspose, x: Array, weight: Array, bias: Array | None) -> Array:
    return input_gradient(x, weight, bias, Window.of_conv(op), op.options.groups, op.out.shape[2:])


@kernel(ConvTransposeXBackward)
def conv_transpose_x_backward(op: ConvTransposeXBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    return correlate(output_grad, weight, None, Window.of_conv(op), op.options.groups, x.shape[2:])


@kernel(ConvTransposeWeightBackward)
def conv_transpose_weight_backward(
    op: ConvTransposeWeightBackward, x: Array, weight: Array, output_grad: Array
) -> Array:
    return weight_gradient(output_grad, weight, x, Window.of_conv(op), op.options.groups)
