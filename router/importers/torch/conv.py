"""Convolutions. Those of integers are matrix products, which are exact."""

import math
from typing import Any

from router import ops
from router.gradients.transform import vjp
from router.importers.torch import windows
from router.importers.torch.table import Call, cast, full, rule
from router.shorthands import reshape
from router.tensor import Tensor


@rule("convolution")
def _convolution(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    padding_out: list[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    if not call.dtype.is_float:
        steps = [values * (rank // len(values)) for values in (stride, padding, dilation)]
        axes = zip(call.shape[2:], weight.shape[2:], *steps, strict=True)
        tables = [(_transposed_table if transposed else windows.sliding)(*axis) for axis in axes]
        sums = reshape(ops.matmul(_filters(weight, groups, transposed), _patches(x, groups, tables)), call.shape)
        return sums if bias is None else sums + reshape(bias, bias.shape + (1,) * rank)
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        sizes["padding_out"] = padding_out
    options = {name: values[0] if len(values) == 1 else tuple(values) for name, values in sizes.items()}
    convolve = getattr(ops, f"conv_transpose{rank}d" if transposed else f"conv{rank}d")
    out: Tensor = convolve(*(cast(value, call.dtype) for value in (x, weight, bias)), groups=groups, **options)
    return out


def _transposed_table(count: int, kernel: int, stride: int, padding: int, dilation: int) -> Tensor:
    """A tap that falls between two elements of the input reads none."""
    spread = windows.sliding(count, kernel, 1, -padding, -dilation)
    return ops.where(ops.equal(spread % stride, 0), spread // stride, -1)


def _patches(x: Tensor, groups: int, tables: list[Tensor]) -> Tensor:
    """As ``[batch, groups, a group's channels and taps, windows]``."""
    for dim, table in windows.from_last(x, tables):
        x = windows.read(x, dim, table)
    (batch, channels), counts, taps = x.shape[:2], x.shape[2::2], x.shape[3::2]
    x = ops.permute(x, (0, 1, *range(3, x.ndim, 2), *range(2, x.ndim, 2)))
    return reshape(x, (batch, groups, channels // groups * math.prod(taps), math.prod(counts)))


def _filters(weight: Tensor, groups: int, transposed: bool) -> Tensor:
    """As ``[groups, a group's outputs, its channels and taps]``."""
    grouped = reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    return ops.flatten(ops.transpose(grouped, 1, 2) if transposed else grouped, 2)


@rule("convolution_backward")
def _convolution_backward(call: Call, grad: Tensor, x: Tensor, weight: Tensor, _: Any, *options: Any) -> Any:
    """``Call.apply`` drops the gradients that PyTorch leaves out."""
    primals = [x, weight, full(grad.shape[1:2], 0, grad.dtype)]
    return tuple(vjp(lambda *tensors: _convolution(call, *tensors, *options[:-1]), primals, grad))
