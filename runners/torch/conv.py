"""Convolutions and their gradients."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch import Tensor

from ir.ops.conv import Conv, ConvBiasBackward, ConvWeightBackward, ConvXBackward
from ir.ops.window import Window
from ir.options import Pairs
from runners.sums import LONG_PRODUCT
from runners.torch.sums import in_halves
from runners.torch.table import kernel
from runners.torch.window import cropped, padded, split_padding


@functools.lru_cache(1024)
def _geometry(window: Window, groups: int) -> tuple[tuple[Any, ...], Pairs]:
    """PyTorch's arguments, and the padding that must be added to the input first."""
    even, rest = split_padding(window.padding)
    return (window.stride, even, window.dilation, False, [0] * len(even), groups), rest


def convolution(geometry: tuple[Any, ...]) -> Callable[..., Tensor]:
    return lambda x, weight, bias: torch.convolution(x, weight, bias, *geometry)


def over_channels(
    convolve: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, axis: int, groups: int
) -> Tensor:
    """``convolve(x, weight, bias)``, which sums over the kernel and the channels on that ``axis`` of ``weight``."""
    terms = weight.shape[2:].numel() * x.shape[1] // groups
    if terms <= LONG_PRODUCT:
        return convolve(x, weight, bias)
    out = in_halves(functools.partial(convolve, bias=None), x, weight, (1, axis) if groups == 1 else None, terms)
    return out if bias is None else out.add_(bias.reshape(-1, *[1] * (out.ndim - 2)))


def correlate(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    geometry, rest = _geometry(window, groups)
    return over_channels(convolution(geometry), padded(x, rest), weight, bias, 1, groups)


def weight_gradient(x: Tensor, weight: Tensor, grad: Tensor, window: Window, groups: int) -> Tensor:
    """The adjoint of ``correlate`` in its weight. On a CPU, a sum over many windows is done in halves."""
    if grad.numel() > LONG_PRODUCT * grad.shape[1] and grad.is_cpu and grad.dtype is torch.float32:
        axis = next(axis for axis in (0, *range(2, grad.ndim)) if grad.shape[axis] > 1)
        if axis:
            x, window = padded(x, window.padding), attrs.evolve(window, padding=((0, 0),) * len(window.kernel))
        step, span = (window.stride[axis - 2], window.span[axis - 2]) if axis else (1, 1)
        early, late = grad.chunk(2, axis)
        middle = early.shape[axis] * step
        out = weight_gradient(x.narrow(axis, 0, middle - step + span), weight, early, window, groups)
        return out.add_(weight_gradient(x.narrow(axis, middle, x.shape[axis] - middle), weight, late, window, groups))
    geometry, rest = _geometry(window, groups)
    grads: list[Tensor] = torch.ops.aten.convolution_backward(
        grad, padded(x, rest), weight, None, *geometry, [False, True, False]
    )
    return grads[1]


@kernel(Conv)
def conv(op: Conv, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return correlate(x, weight, bias, Window.of_conv(op), op.options.groups)


@kernel(ConvXBackward)
def conv_x_backward(op: ConvXBackward, x: Tensor, weight: Tensor, output_grad: Tensor) -> Tensor:
    geometry, rest = _geometry(Window.of_conv(op), op.options.groups)

    def input_gradient(grad: Tensor, weight: Tensor, bias: None) -> Tensor:
        grads: list[Tensor] = torch.ops.aten.convolution_backward(
            grad, padded(x, rest).to(grad.dtype), weight, None, *geometry, [True, False, False]
        )
        return grads[0]

    return cropped(over_channels(input_gradient, output_grad, weight, None, 0, op.options.groups), rest)


@kernel(ConvWeightBackward)
def conv_weight_backward(op: ConvWeightBackward, x: Tensor, weight: Tensor, output_grad: Tensor) -> Tensor:
    return weight_gradient(x, weight, output_grad, Window.of_conv(op), op.options.groups)


@kernel(ConvBiasBackward)
def conv_bias_backward(op: ConvBiasBackward, x: Tensor, bias: Tensor, output_grad: Tensor) -> Tensor:
    return output_grad.sum([0, *range(2, output_grad.ndim)])
