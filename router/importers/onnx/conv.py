"""Convolutions: plain, transposed and deformable. ``kernel_shape`` only repeats what the weight's shape says."""

from collections.abc import Sequence

from router import ops
from router.importers.onnx.table import Node, rule
from router.importers.onnx.window import halves, padding, spatial_rank
from router.importers.rules import Refusal
from router.tensor import Tensor


@rule("Conv")
def conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    function = (ops.conv1d, ops.conv2d, ops.conv3d)[spatial_rank(x) - 1]
    pairs = padding(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    return function(x, weight, bias, stride=strides or 1, padding=pairs, dilation=dilations or 1, groups=group)


@rule("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    count = spatial_rank(x)
    strides, dilations, extra = strides or [1] * count, dilations or [1] * count, output_padding or [0] * count
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-count:] or [size * step for size, step in zip(x.shape[2:], strides, strict=True)]
        axes = zip(x.shape[2:], weight.shape[2:], strides, dilations, extra, wanted, strict=True)
        totals = [(size - 1) * step + (taps - 1) * gap + 1 + more - out for size, taps, step, gap, more, out in axes]
        if min(totals) < 0 and not output_shape:
            raise Refusal(f"runtimes disagree on {auto_pad} with a kernel shorter than its stride")
        pairs = [halves(max(total, 0), auto_pad) for total in totals]
        extra = [more - min(total, 0) for more, total in zip(extra, totals, strict=True)]
    else:
        pairs = padding(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    function = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)[count - 1]
    return function(x, weight, bias, stride=strides, padding=pairs, padding_out=extra, dilation=dilations, groups=group)


@rule("DeformConv")
def deform_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if x.ndim != 4:
        raise Refusal("it is supported over two spatial axes only")
    return ops.deform_conv2d(
        x,
        offset,
        weight,
        mask,
        bias,
        stride=strides or 1,
        padding=padding(x, weight.shape[2:], strides, dilations, pads, "NOTSET"),
        dilation=dilations or 1,
        weight_groups=group,
        offset_groups=offset_group,
    )
