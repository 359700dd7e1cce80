"""Deformable convolution."""

from typing import NamedTuple

import ir
from ir.options import Padding, Sizes
from router.emit import emit
from router.tensor import Tensor, TensorLike


class DeformConvGradients(NamedTuple):
    x_grad: Tensor
    offset_grad: Tensor
    weight_grad: Tensor
    mask_grad: Tensor | None
    bias_grad: Tensor | None


def deform_conv2d(
    x: TensorLike,
    offset: TensorLike,
    weight: TensorLike,
    mask: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    weight_groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    """``conv2d`` with each tap moved by ``offset`` and scaled by ``mask``. Samples outside ``x`` are 0.

    As in torchvision, ``offset`` is ``[batch, 2 * offset_groups * kh * kw, oh, ow]``, y before x, and ``mask`` is
    ``[batch, offset_groups * kh * kw, oh, ow]``. The two group counts are independent.
    """
    options = ir.DeformConvOptions(stride, padding, dilation, weight_groups, offset_groups)
    return emit(ir.DeformConv2dOpIr, (x, offset, weight, mask, bias), options)[0]


def deform_conv2d_backward(
    x: TensorLike,
    offset: TensorLike,
    weight: TensorLike,
    mask: TensorLike | None,
    bias: TensorLike | None,
    output_grad: TensorLike,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    weight_groups: int = 1,
    offset_groups: int = 1,
) -> DeformConvGradients:
    """All gradients, None for an absent input. At an integer position, the offset's is the right derivative."""
    options = ir.DeformConvOptions(stride, padding, dilation, weight_groups, offset_groups)
    grads = emit(ir.DeformConv2dBackwardOpIr, (x, offset, weight, mask, bias, output_grad), options)
    mask_grad, bias_grad = None if mask is None else grads[3], None if bias is None else grads[-1]
    return DeformConvGradients(grads[0], grads[1], grads[2], mask_grad, bias_grad)
