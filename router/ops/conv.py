"""Convolutions in 1, 2 and 3 dimensions, and their gradients."""

import ir
from ir.op import OP_CLASSES
from ir.options import Padding, Sizes
from router.conv_gradients import ConvGradients, conv_gradients
from router.emit import emit
from router.ranks import in_dimensions
from router.tensor import Tensor, TensorLike


def _conv(
    name: str,
    /,
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves ``x``, ``[batch, in, *spatial]``, with ``weight``, ``[out, in / groups, *kernel]``.

    ``padding`` is an int, one for each axis, a ``(begin, end)`` pair for each axis, or ``"same"``: an output of
    ``ceil(size / stride)``, with any extra padding at the end.
    """
    options = ir.ConvOptions(stride, padding, dilation, groups)
    return emit(OP_CLASSES[name], (x, weight, bias), options)[0]


def _conv_operand_backward(
    name: str,
    /,
    x: TensorLike,
    weight: TensorLike,
    output_grad: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient for ``x`` or ``weight``, as the function's name says, given the forward op's options."""
    options = ir.ConvOptions(stride, padding, dilation, groups)
    return emit(OP_CLASSES[name], (x, weight, output_grad), options)[0]


def _conv_bias_backward(name: str, /, x: TensorLike, bias: TensorLike, output_grad: TensorLike) -> Tensor:
    """The gradient for ``bias``."""
    return emit(OP_CLASSES[name], (x, bias, output_grad))[0]


def _conv_backward(
    name: str,
    /,
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None,
    output_grad: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> ConvGradients:
    """All three gradients, each recorded as an op of its own. The bias's is None if there is no bias."""
    return conv_gradients(name, x, weight, bias, output_grad, ir.ConvOptions(stride, padding, dilation, groups))


conv1d, conv2d, conv3d = in_dimensions(_conv, "conv{}d", 1, 2, 3)
conv1d_x_backward, conv2d_x_backward, conv3d_x_backward = in_dimensions(
    _conv_operand_backward, "conv{}d_x_backward", 1, 2, 3
)
conv1d_weight_backward, conv2d_weight_backward, conv3d_weight_backward = in_dimensions(
    _conv_operand_backward, "conv{}d_weight_backward", 1, 2, 3
)
conv1d_bias_backward, conv2d_bias_backward, conv3d_bias_backward = in_dimensions(
    _conv_bias_backward, "conv{}d_bias_backward", 1, 2, 3
)
conv1d_backward, conv2d_backward, conv3d_backward = in_dimensions(_conv_backward, "conv{}d_backward", 1, 2, 3)
