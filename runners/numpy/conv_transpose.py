"""Transposed convolutions: a convolution with its input and its output's gradient in each other's place."""

from ir.dtype import Array
from ir.ops.conv_transpose import (
    ConvTranspose,
    ConvTransposeBackward,
    ConvTransposeWeightBackward,
    ConvTransposeXBackward,
)
from ir.ops.window import Window
from runners.numpy.conv import correlate, spread, weight_gradient
from runners.numpy.table import kernel


def _window(op: ConvTranspose | ConvTransposeBackward) -> Window:
    return Window(op.weight.shape[2:], op.options.stride, op.options.padding, op.options.dilation)


@kernel(ConvTranspose)
def conv_transpose(op: ConvTranspose, x: Array, weight: Array, bias: Array | None) -> Array:
    return spread(x, weight, bias, _window(op), op.options.groups, op.out.shape[2:])


@kernel(ConvTransposeXBackward)
def conv_transpose_x_backward(op: ConvTransposeXBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    return correlate(output_grad, weight, None, _window(op), op.options.groups, x.shape[2:])


@kernel(ConvTransposeWeightBackward)
def conv_transpose_weight_backward(
    op: ConvTransposeWeightBackward, x: Array, weight: Array, output_grad: Array
) -> Array:
    return weight_gradient(output_grad, weight, x, _window(op), op.options.groups)
