"""Rows for convolutions and their gradients."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from runners.testing.draw import Draw
from runners.testing.reference import functional, gradient, padded, padding_pairs, windows
from runners.testing.row import Arguments, Mistake, Row, Samples, bad, zeros


def conv_layers(n: int, draw: Draw) -> Samples:
    def layer(inner: int, outer: int, sizes: list[int], kernel: list[int], **options: Any) -> Arguments:
        groups = options.get("groups", 1)
        return options | {
            "x": draw(draw.batch, inner * groups, *sizes),
            "weight": draw(outer * groups, inner, *kernel),
            "bias": draw(outer * groups),
            "output_grad": draw(draw.batch, outer * groups, *windows(sizes, kernel, **options)),
        }

    yield layer(4, 6, [5] * n, [3] * n)
    yield layer(5, 3, draw.sizes(n, 1, 6), [1] * n, stride=draw.size(1, 2)) | {"bias": None}
    yield layer(1, 1, draw.sizes(n, 3, 8), [3] * n, stride=draw.size(1, 2), padding=1, groups=5)
    yield layer(1, 2, draw.sizes(n, 4, 7), draw.sizes(n, 1, 4), padding=draw.sizes(n, 0, 2), groups=3)
    moves: Arguments = {"stride": draw.sizes(n, 1, 3), "dilation": draw.sizes(n, 1, 2)}
    yield layer(2, 3, draw.sizes(n, 1, 7), draw.sizes(n, 2, 4), padding="same", **moves)
    for _ in range(3):
        kernel, dilation = draw.sizes(n, 1, 3), draw.sizes(n, 1, 3)
        padding = [draw.sizes(2, 0, 3) for _ in range(n)]
        least = [
            max((taps - 1) * gap + 1 - sum(pair), 1) for taps, gap, pair in zip(kernel, dilation, padding, strict=True)
        ]
        moves = {"stride": draw.sizes(n, 1, 4), "padding": padding, "dilation": dilation, "groups": draw.size(1, 3)}
        yield layer(draw.size(1, 3), draw.size(1, 3), [size + draw.size(0, 5) for size in least], kernel, **moves)


def conv(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    pairs = padding_pairs(padding, x.shape[2:], weight.shape[2:], stride, dilation)
    return getattr(functional, f"conv{x.ndim - 2}d")(padded(x, pairs), weight, bias, stride, 0, dilation, groups)


def _bias_backward(x: Any, bias: Any, output_grad: Any) -> Any:
    return output_grad.sum([0, *range(2, x.ndim)])


def without(unused: str, samples: Callable[[Draw], Samples]) -> Callable[[Draw], Samples]:
    return lambda draw: ({key: sample[key] for key in sample if key != unused} for sample in samples(draw))


def layer_rows(
    name: str, n: int, layers: Callable[[Draw], Samples], forward: Callable[..., Any], invalid: Sequence[Mistake]
) -> Iterator[Row]:
    """The rows of a convolution and its three gradients. ``layers`` gives the arguments of them all."""

    def biases(draw: Draw) -> Samples:
        biased = (layer for layer in layers(draw) if layer["bias"] is not None)
        return ({key: layer[key] for key in ("x", "bias", "output_grad")} for layer in biased)

    wrong_rank, wrong_bias = bad(f"rank {n + 1}", x=zeros(4, *[5] * n)), bad("f32[7]", bias=zeros(7))
    wrong_grad = bad("output_grad is f32[3,6,", output_grad=zeros(3, 6, *[3] * n))
    invalid = [
        *invalid,
        wrong_rank,
        bad("rank 2", weight=zeros(6, 4)),
        bad("3 channels", x=zeros(2, 3, *[5] * n)),
        bad("groups=3", groups=3),
        bad("groups must be at least 1, not 0", groups=0),
        bad("stride must be at least 1, not 0", stride=0),
        bad("dilation must be at least 1, not 0", dilation=0),
        bad("1.5", stride=1.5),
        bad("-1", padding=-1),
        bad(f"{n + 1} entries", stride=[1] * (n + 1)),
        bad("(1, 2, 3)", padding=[(1, 2, 3)] * n),
    ]
    yield Row(name, without("output_grad", layers), forward, invalid=[*invalid, wrong_bias])
    unbiased = without("bias", layers)
    for target in ("x", "weight"):
        yield Row(f"{name}_{target}_backward", unbiased, gradient(forward, target), invalid=[*invalid, wrong_grad])
    yield Row(f"{name}_bias_backward", biases, _bias_backward, invalid=[wrong_rank, wrong_bias, wrong_grad])


def _invalid(n: int) -> list[Mistake]:
    return [
        bad("does not fit", x=zeros(2, 4, *[2] * n)),
        bad("5 output channels", weight=zeros(5, 2, *[3] * n), groups=2),
        bad("'valid'", padding="valid"),
    ]


ROWS = [
    row for n in (1, 2, 3) for row in layer_rows(f"conv{n}d", n, functools.partial(conv_layers, n), conv, _invalid(n))
]
