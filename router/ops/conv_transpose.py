"""Transposed convolutions in 1, 2 and 3 dimensions, and their gradients."""

import ir
from ir.op import OP_CLASSES
from ir.options import Padding, Sizes
from router.conv_gradients import ConvGradients, conv_gradients
from router.emit import emit
from router.ops.conv import _conv_bias_backward
from router.ranks import in_dimensions
from router.tensor import Tensor, TensorLike


def _conv_transpose(
    name: str,
    /,
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    padding_out: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The transposed convolution of ``x``, ``[batch, in, *spatial]``, with ``weight``, ``[in, out / groups, *kernel]``.

    ``padding`` crops the output: an int, one for each axis, or a ``(begin, end)`` pair for each axis. ``padding_out``
    lengthens its end, and is less than the larger of ``stride`` and ``dilation``.
    """
    options = ir.ConvTransposeOptions(stride, padding, padding_out, dilation, groups)
    return emit(OP_CLASSES[name], (x, weight, bias), options)[0]


def _conv_transpose_operand_backward(
    name: str,
    /,
    x: TensorLike,
    weight: TensorLike,
    output_grad: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    padding_out: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient for ``x`` or ``weight``, as the function's name says, given the forward op's options."""
    options = ir.ConvTransposeOptions(stride, padding, padding_out, dilation, groups)
    return emit(OP_CLASSES[name], (x, weight, output_grad), options)[0]


def _conv_transpose_backward(
    name: str,
    /,
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None,
    output_grad: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    padding_out: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> ConvGradients:
    """All three gradients, each recorded as an op of its own. The bias's is None if there is no bias."""
    options = ir.ConvTransposeOptions(stride, padding, padding_out, dilation, groups)
    return conv_gradients(name, x, weight, bias, output_grad, options)


conv_transpose1d, conv_transpose2d, conv_transpose3d = in_dimensions(_conv_transpose, "conv_transpose{}d", 1, 2, 3)
conv_transpose1d_x_backward, conv_transpose2d_x_backward, conv_transpose3d_x_backward = in_dimensions(
    _conv_transpose_operand_backward, "conv_transpose{}d_x_backward", 1, 2, 3
)
conv_transpose1d_weight_backward, conv_transpose2d_weight_backward, conv_transpose3d_weight_backward = in_dimensions(
    _conv_transpose_operand_backward, "conv_transpose{}d_weight_backward", 1, 2, 3
)
conv_transpose1d_bias_backward, conv_transpose2d_bias_backward, conv_transpose3d_bias_backward = in_dimensions(
    _conv_bias_backward, "conv_transpose{}d_bias_backward", 1, 2, 3
)
conv_transpose1d_backward, conv_transpose2d_backward, conv_transpose3d_backward = in_dimensions(
    _conv_transpose_backward, "conv_transpose{}d_backward", 1, 2, 3
)
