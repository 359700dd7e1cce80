"""Rows for deformable convolution, whose reference is a loop over its definition."""

import itertools
import math
from typing import Any

from runners.testing.conv import without
from runners.testing.draw import Draw
from runners.testing.reference import as_list, gradient, padding_pairs, torch, windows
from runners.testing.row import Arguments, Row, Samples, bad, zeros


def _gradients(draw: Draw) -> Samples:
    def layer(batch: int, inner: int, outer: int, sizes: list[int], kernel: list[int], **options: Any) -> Arguments:
        taps, positions = options.get("offset_groups", 1) * math.prod(kernel), windows(sizes, kernel, **options)
        return options | {
            "x": draw(batch, inner, *sizes),
            "offset": draw(batch, 2 * taps, *positions),
            "weight": draw(outer, inner // options.get("weight_groups", 1), *kernel),
            "mask": draw(batch, taps, *positions),
            "bias": draw(outer),
            "output_grad": draw(batch, outer, *positions),
        }

    one = min(draw.batch, 1)
    yield layer(draw.batch, 6, 4, [3, 3], [2, 2], weight_groups=2, offset_groups=3)
    whole: Arguments = layer(one, 2, 3, [3, 4], [2, 2], padding=[(1, 0), (0, 0)]) | {"mask": None, "bias": None}
    yield whole | {"offset": draw.array(draw.rng.integers(-2, 3, whole["offset"].shape))}
    far: Arguments = layer(one, 2, 2, [3, 3], [1, 2], padding="same", stride=2, weight_groups=2) | {"mask": None}
    far["offset"][:, 0, 0] = [30000, -30000]
    yield far
    moves: Arguments = {"stride": draw.sizes(2, 2, 3), "dilation": draw.sizes(2, 1, 2), "padding": draw.sizes(2, 0, 1)}
    groups: Arguments = {"weight_groups": draw.size(1, 3), "offset_groups": draw.size(1, 2)}
    yield layer(one, 6, 6, draw.sizes(2, 3, 6), draw.sizes(2, 1, 2), **moves, **groups) | {"bias": None}


def _sampled(planes: Any, y: Any, x: Any) -> Any:
    """Each plane's value between its pixels, with 0 outside it."""
    top, left = math.floor(y.item()), math.floor(x.item())
    total = planes.new_zeros(len(planes))
    for row, row_share in ((top, top + 1 - y), (top + 1, y - top)):
        for column, column_share in ((left, left + 1 - x), (left + 1, x - left)):
            if 0 <= row < planes.shape[1] and 0 <= column < planes.shape[2]:
                total = total + row_share * column_share * planes[:, row, column]
    return total


def _deform_conv(
    x: Any,
    offset: Any,
    weight: Any,
    mask: Any = None,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    weight_groups: int = 1,
    offset_groups: int = 1,
) -> Any:
    kernel, stride, dilation = weight.shape[2:], as_list(stride, 2), as_list(dilation, 2)
    (above, _), (before, _) = padding_pairs(padding, x.shape[2:], kernel, stride, dilation)
    out = x.new_zeros(len(x), len(weight), *offset.shape[2:])
    for i, j in itertools.product(*map(range, kernel)):
        mixing = torch.block_diag(*weight[:, :, i, j].chunk(weight_groups))
        for sample, row, column in itertools.product(range(len(x)), *map(range, offset.shape[2:])):
            channels = []
            for group, planes in enumerate(x[sample].chunk(offset_groups)):
                tap = (group * kernel[0] + i) * kernel[1] + j
                down, across = offset[sample, 2 * tap : 2 * tap + 2, row, column]
                down = down + row * stride[0] + i * dilation[0] - above
                across = across + column * stride[1] + j * dilation[1] - before
                channels.append(
                    _sampled(planes, down, across) * (1 if mask is None else mask[sample, tap, row, column])
                )
            out[sample, :, row, column] += mixing @ torch.cat(channels)
    return out if bias is None else out + bias[:, None, None]


_INVALID = [
    bad("rank 3", x=zeros(6, 3, 3)),
    bad("weight_groups=3", weight_groups=3),
    bad("offset_groups=4", offset_groups=4),
    bad("offset is f32[2,8,2,2]", offset=zeros(2, 8, 2, 2)),
    bad("mask is f32[2,24,2,2]", mask=zeros(2, 24, 2, 2)),
    bad("bias is f32[6]", bias=zeros(6)),
    bad("at least 1, not 0", stride=0),
    bad("does not fit", dilation=3),
]

ROWS = [
    Row("deform_conv2d", without("output_grad", _gradients), _deform_conv, invalid=_INVALID),
    Row(
        "deform_conv2d_backward",
        _gradients,
        gradient(_deform_conv, "x", "offset", "weight", "mask", "bias"),
        invalid=[*_INVALID, bad("f32[2,4,3,3]", output_grad=zeros(2, 4, 3, 3))],
    ),
]
