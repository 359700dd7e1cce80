"""1-D convolutions by 2-D ones, and gradients by convolutions and transposed convolutions."""

from ir import ops
from ir.builder import Builder
from ir.decompose.planar import in_two_dimensions
from ir.decompose.table import decomposition
from ir.op import OP_CLASSES
from ir.ops.conv import ConvBiasBackward, ConvWeightBackward, ConvXBackward
from ir.ops.conv_transpose import ConvTransposeWeightBackward, ConvTransposeXBackward
from ir.ops.window import Window
from ir.options import ConvOptions, ConvTransposeOptions
from ir.tensor import TensorIr

decomposition(ops.Conv1dOpIr, ops.ConvTranspose1dOpIr)(in_two_dimensions)


@decomposition(ConvXBackward)
def conv_x_backward(b: Builder, op: ConvXBackward) -> TensorIr:
    given = op.options
    span = Window.of_conv(op).span
    axes = zip(op.x.shape[2:], given.padding, span, given.stride, strict=True)
    unread = [(size + sum(pair) - length) % step for size, pair, length, step in axes]
    options = ConvTransposeOptions(given.stride, given.padding, unread, given.dilation, given.groups)
    return b(OP_CLASSES[f"conv_transpose{op.spatial}d"], op.output_grad, op.weight, None, options)


@decomposition(ConvTransposeXBackward)
def conv_transpose_x_backward(b: Builder, op: ConvTransposeXBackward) -> TensorIr:
    options = ConvOptions(op.options.stride, op.options.padding, op.options.dilation, op.options.groups)
    return b.crop(b(OP_CLASSES[f"conv{op.spatial}d"], op.output_grad, op.weight, None, options), op.x.shape)


@decomposition(ConvWeightBackward, ConvTransposeWeightBackward)
def conv_weight_backward(b: Builder, op: ConvWeightBackward | ConvTransposeWeightBackward) -> TensorIr:
    """A convolution in which batch and channels swap places, and so do stride and dilation."""
    image, kernel = (op.x, op.output_grad) if isinstance(op, ConvWeightBackward) else (op.output_grad, op.x)
    image, kernel = b.lengthen(image, 0, 0), b.lengthen(kernel, 0, 0)
    (batch, channels, *sizes), groups = image.shape, op.options.groups
    image = b.transpose(b.reshape(image, (batch, groups, channels // groups, *sizes)), 0, 2)
    image = b.reshape(image, (channels // groups, groups * batch, *sizes))
    options = ConvOptions(op.options.dilation, op.options.padding, op.options.stride, groups)
    grad = b(OP_CLASSES[f"conv{op.spatial}d"], image, b.transpose(kernel, 0, 1), None, options)
    return b.crop(b.transpose(grad, 0, 1), op.weight.shape)


@decomposition(ConvBiasBackward)
def conv_bias_backward(b: Builder, op: ConvBiasBackward) -> TensorIr:
    return b.sum(op.output_grad, (0, *range(2, op.output_grad.ndim)))
