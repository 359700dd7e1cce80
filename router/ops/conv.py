"""Convolutions in 1, 2 and 3 dimensions, and their gradients."""

from typing import NamedTuple

import ir
from ir.op import OP_CLASSES
from ir.options import Padding, Sizes
from router.emit import emit, emit_together
from router.ops.ranks import in_dimensions
from router.tensor import Tensor, TensorLike

__all__ = [
    "conv1d",
    "conv1d_backward",
    "conv1d_bias_backward",
    "conv1d_weight_backward",
    "conv1d_x_backward",
    "conv2d",
    "conv2d_backward",
    "conv2d_bias_backward",
    "conv2d_weight_backward",
    "conv2d_x_backward",
    "conv3d",
    "conv3d_backward",
    "conv3d_bias_backward",
    "conv3d_weight_backward",
    "conv3d_x_backward",
]


class ConvGradients(NamedTuple):
    x_grad: Tensor
    weight_grad: Tensor
    bias_grad: Tensor | None


def conv_gradients(
    forward: str, x: TensorLike, weight: TensorLike, bias: TensorLike | None, output_grad: TensorLike, options: object
) -> ConvGradients:
    parts = [(OP_CLASSES[f"{forward}_{name}_backward"], (x, weight, output_grad), options) for name in ("x", "weight")]
    if bias is None:
        x_grad, weight_grad = emit_together(*parts)
        return ConvGradients(x_grad, weight_grad, None)
    return ConvGradients(*emit_together(*parts, (OP_CLASSES[f"{forward}_bias_backward"], (x, bias, output_grad))))


def _conv(
    n: int,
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
    ``ceil(size / stride)``, with the odd cell at the end.
    """
    options = ir.ConvOptions(stride, padding, dilation, groups)
    return emit(OP_CLASSES[f"conv{n}d"], (x, weight, bias), options)[0]


def _conv_x_backward(
    n: int,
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
    """The gradient for ``x``, given the forward op's options."""
    options = ir.ConvOptions(stride, padding, dilation, groups)
    return emit(OP_CLASSES[f"conv{n}d_x_backward"], (x, weight, output_grad), options)[0]


def _conv_weight_backward(
    n: int,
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
    """The gradient for ``weight``, given the forward op's options."""
    options = ir.ConvOptions(stride, padding, dilation, groups)
    return emit(OP_CLASSES[f"conv{n}d_weight_backward"], (x, weight, output_grad), options)[0]


def _conv_bias_backward(n: int, /, x: TensorLike, bias: TensorLike, output_grad: TensorLike) -> Tensor:
    """The gradient for ``bias``."""
    return emit(OP_CLASSES[f"conv{n}d_bias_backward"], (x, bias, output_grad))[0]


def _conv_backward(
    n: int,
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
    """All three gradients, each recorded as an op of its own. That for an absent bias is None."""
    return conv_gradients(f"conv{n}d", x, weight, bias, output_grad, ir.ConvOptions(stride, padding, dilation, groups))


conv1d, conv2d, conv3d = in_dimensions(_conv, "conv{}d", 1, 2, 3)
conv1d_x_backward, conv2d_x_backward, conv3d_x_backward = in_dimensions(_conv_x_backward, "conv{}d_x_backward", 1, 2, 3)
conv1d_weight_backward, conv2d_weight_backward, conv3d_weight_backward = in_dimensions(
    _conv_weight_backward, "conv{}d_weight_backward", 1, 2, 3
)
conv1d_bias_backward, conv2d_bias_backward, conv3d_bias_backward = in_dimensions(
    _conv_bias_backward, "conv{}d_bias_backward", 1, 2, 3
)
conv1d_backward, conv2d_backward, conv3d_backward = in_dimensions(_conv_backward, "conv{}d_backward", 1, 2, 3)
