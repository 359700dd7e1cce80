"""Transposed convolutions and their gradients."""

from typing import Any

import torch
from torch import Tensor

from ir.ops.conv_transpose import ConvTranspose, ConvTransposeBackward, ConvTransposeXBackward
from ir.options import ConvTransposeOptions, Pairs
from runners.torch.table import kernel
from runners.torch.window import cropped, padded, split_padding


def _geometry(options: ConvTransposeOptions) -> tuple[tuple[Any, ...], Pairs]:
    """PyTorch's arguments, and what is left to crop."""
    even, rest = split_padding(options.padding)
    return (options.stride, even, options.dilation, True, options.padding_out, options.groups), rest


@kernel(ConvTranspose)
def conv_transpose(op: ConvTranspose, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    geometry, rest = _geometry(op.options)
    return cropped(torch.convolution(x, weight, bias, *geometry), rest)


@kernel(ConvTransposeBackward)
def conv_transpose_backward(op: ConvTransposeBackward, x: Tensor, weight: Tensor, output_grad: Tensor) -> Tensor:
    (geometry, rest), for_x = _geometry(op.options), isinstance(op, ConvTransposeXBackward)
    grads: list[Tensor] = torch.ops.aten.convolution_backward(
        padded(output_grad, rest), x, weight, None, *geometry, [for_x, not for_x, False]
    )
    return grads[0 if for_x else 1]
