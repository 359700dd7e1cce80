"""Rows for transposed convolutions and their gradients."""

import functools
from typing import Any

from runners.testing.conv import layer_rows
from runners.testing.draw import Draw
from runners.testing.reference import as_list, functional, padded
from runners.testing.row import Arguments, Samples, bad


def _layers(n: int, draw: Draw) -> Samples:
    def layer(inner: int, outer: int, sizes: list[int], kernel: list[int], **options: Any) -> Arguments:
        groups, defaults = options.get("groups", 1), {"stride": 1, "dilation": 1, "padding": 0, "padding_out": 0}
        axes = zip(sizes, kernel, *(as_list(options.get(*item), n) for item in defaults.items()), strict=True)
        grown = [
            (size - 1) * step + (taps - 1) * gap + 1 - sum(as_list(crop, 2)) + extra
            for size, taps, step, gap, crop, extra in axes
        ]
        return options | {
            "x": draw(draw.batch, inner * groups, *sizes),
            "weight": draw(inner * groups, outer, *kernel),
            "bias": draw(outer * groups),
            "output_grad": draw(draw.batch, outer * groups, *grown),
        }

    yield layer(4, 6, [2] * n, [2] * n)
    yield layer(3, 2, draw.sizes(n, 1, 4), [2] * n, stride=2) | {"bias": None}
    yield layer(1, 1, draw.sizes(n, 2, 4), [3] * n, stride=2, padding=1, padding_out=1, groups=4)
    yield layer(2, 1, draw.sizes(n, 2, 4), [2] * n, dilation=3, padding_out=2)
    for _ in range(4):
        sizes, kernel, stride, dilation = (draw.sizes(n, 1, most) for most in (4, 3, 3, 3))
        padding = []
        for size, taps, step, gap in zip(sizes, kernel, stride, dilation, strict=True):
            spare = (size - 1) * step + (taps - 1) * gap
            begin = draw.size(0, min(spare, 3))
            padding.append((begin, draw.size(0, min(spare - begin, 3))))
        extra = [draw.size(0, max(pair) - 1) for pair in zip(stride, dilation, strict=True)]
        moves: Arguments = {"stride": stride, "padding": padding, "padding_out": extra, "dilation": dilation}
        yield layer(draw.size(1, 3), draw.size(1, 3), sizes, kernel, groups=draw.size(1, 3), **moves)


def _conv_transpose(
    x: Any, weight: Any, bias: Any = None, padding: Any = 0, padding_out: Any = 0, **options: Any
) -> Any:
    n = x.ndim - 2
    whole = getattr(functional, f"conv_transpose{n}d")(x, weight, **options)
    whole = padded(whole, [(0, extra) for extra in as_list(padding_out, n)])
    cropped = padded(whole, [[-count for count in as_list(crop, 2)] for crop in as_list(padding, n)])
    return cropped if bias is None else cropped + bias.reshape(-1, *[1] * n)


_INVALID = [bad("padding_out 2", stride=2, padding_out=2), bad("'same'", padding="same"), bad("no output", padding=2)]

ROWS = [
    row
    for n in (1, 2, 3)
    for row in layer_rows(f"conv_transpose{n}d", n, functools.partial(_layers, n), _conv_transpose, _INVALID)
]
