"""Convolutions: plain, transposed and deformable."""

from collections.abc import Sequence
from typing import Any

from ir.dim import maximum, minimum
from router import ops
from router.importers.onnx.dequantized import as_integer_conv
from router.importers.onnx.table import Node, rule
from router.importers.onnx.window import halves, spatial_rank, window_options
from router.importers.rules import Refusal
from router.tensor import Tensor


@rule("Conv")
def conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **window: Any) -> Tensor:
    function = (ops.conv1d, ops.conv2d, ops.conv3d)[spatial_rank(x) - 1]
    options = window_options(x, weight.shape[2:], **window) | {"groups": group}
    y = as_integer_conv(x, weight, bias, **options)
    return function(x, weight, bias, **options) if y is None else y


@rule("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **window: Any,
) -> Tensor:
    count = spatial_rank(x)
    options, extra = window_options(x, weight.shape[2:], auto_pad=auto_pad, **window), output_padding or [0] * count
    if output_shape or auto_pad.startswith("SAME"):
        strides, dilations = options["stride"], options["dilation"]
        wanted = output_shape[-count:] or [size * step for size, step in zip(x.shape[2:], strides, strict=True)]
        axes = zip(x.shape[2:], weight.shape[2:], strides, dilations, extra, wanted, strict=True)
        totals = [(size - 1) * step + (taps - 1) * gap + 1 + more - out for size, taps, step, gap, more, out in axes]
        if not output_shape and minimum(*totals) < 0:
            raise Refusal(f"runtimes disagree on {auto_pad} with a kernel shorter than its stride")
        options["padding"] = [halves(maximum(total, 0), auto_pad) for total in totals]
        extra = [more - minimum(total, 0) for more, total in zip(extra, totals, strict=True)]
    function = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)[count - 1]
    return function(x, weight, bias, padding_out=extra, groups=group, **options)


@rule("DeformConv")
def deform_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Any,
) -> Tensor:
    if x.ndim != 4:
        raise Refusal("it is supported over two spatial axes only")
    options = window_options(x, weight.shape[2:], **window)
    return ops.deform_conv2d(x, offset, weight, mask, bias, weight_groups=group, offset_groups=offset_group, **options)
