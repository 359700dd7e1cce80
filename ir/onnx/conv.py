"""Convolutions."""

from ir import ops
from ir.onnx.emitter import Emitter, Value, rule
from ir.ops.conv import Conv
from ir.ops.conv_transpose import ConvTranspose
from ir.options import Pairs


def pads(padding: Pairs) -> list[int]:
    """ONNX lists all beginnings, then all ends."""
    return [pair[side] for side in (0, 1) for pair in padding]


@rule(Conv)
def conv(g: Emitter, op: Conv) -> Value:
    options = op.options
    return g(
        "Conv",
        *op.inputs,
        strides=options.stride,
        pads=pads(options.padding),
        dilations=options.dilation,
        group=options.groups,
    )


@rule(ConvTranspose)
def conv_transpose(g: Emitter, op: ConvTranspose) -> Value:
    options = op.options
    window = {"strides": options.stride, "dilations": options.dilation, "group": options.groups}
    if all(extra < step for extra, step in zip(options.padding_out, options.stride, strict=True)):
        return g("ConvTranspose", *op.inputs, pads=pads(options.padding), output_padding=options.padding_out, **window)
    out = g("ConvTranspose", op.x, op.weight, **window)
    out = g("Pad", out, g.constant(pads(((0, 0), (0, 0), *((0, extra) for extra in options.padding_out)))))
    for axis, (begin, _) in enumerate(options.padding, 2):
        out = g.slice(out, axis, begin, begin + op.out.shape[axis])
    return g("Add", out, g.reshape(op.bias, op.bias.shape + (1,) * op.spatial)) if op.bias else out


@rule(ops.DeformConv2dOpIr)
def deform_conv(g: Emitter, op: ops.DeformConv2dOpIr) -> Value:
    options = op.options
    g.doubt_nan(op.offset)
    return g(
        "DeformConv",
        op.x,
        op.weight,
        op.offset,
        op.bias,
        op.mask,
        strides=options.stride,
        pads=pads(options.padding),
        dilations=options.dilation,
        group=options.weight_groups,
        offset_group=options.offset_groups,
    )
