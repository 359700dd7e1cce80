"""Rows for pools and their gradients. PyTorch takes only small symmetric padding, so the references pad first."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from runners.testing.draw import Draw
from runners.testing.reference import as_list, evaluate, functional, gradient, padded, padding_pairs, torch, torch_dtype
from runners.testing.row import Arguments, Row, Samples, bad, out_of_range, zeros


def _windows(n: int, draw: Draw, *, dilated: bool) -> Iterator[Arguments]:
    yield {"x": draw(draw.batch, 3, *[5] * n), "kernel_size": 2}
    yield {"x": draw.tied(draw.batch, 2, *draw.sizes(n, 4, 9)), "kernel_size": 3, "stride": 2, "padding": 1}
    yield {
        "x": draw(draw.batch, 2, *draw.sizes(n, 1, 8)),
        "kernel_size": draw.sizes(n, 2, 4),
        "stride": 2,
        "padding": "same",
    }
    for ceil_mode in (False, True, True, True):
        kernel, dilation = draw.sizes(n, 1, 4), draw.sizes(n, 1, 3 if dilated else 1)
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
        padding = [draw.sizes(2, 0, span - 1) for span in spans]
        least = [max(span - sum(pair), gap) for span, pair, gap in zip(spans, padding, dilation, strict=True)]
        yield {
            "x": draw(draw.batch, draw.size(1, 3), *[size + draw.size(0, 6) for size in least]),
            "kernel_size": kernel,
            "stride": draw.sizes(n, 1, 4),
            "padding": padding,
            "ceil_mode": ceil_mode,
        } | ({"dilation": dilation} if dilated else {"count_include_pad": draw.flag()})


def _geometry(x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> tuple[Any, Any, Any]:
    """The stride, the padding, and an index that keeps the windows that start before the input's end."""
    stride = as_list(kernel_size if stride is None else stride, x.ndim - 2)
    pairs = padding_pairs(padding, x.shape[2:], kernel_size, stride, dilation)
    axes = zip(x.shape[2:], pairs, stride, strict=True)
    return stride, pairs, (..., *[slice(math.ceil((size + begin) / step)) for size, (begin, _), step in axes])


def _max_with_indices(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    indices_dtype: str = "i64",
) -> Any:
    stride, pairs, kept = _geometry(x, kernel_size, stride, padding, dilation)
    pool = getattr(functional, f"max_pool{x.ndim - 2}d_with_indices")
    output, winners = pool(padded(x, pairs, -math.inf), kernel_size, stride, 0, dilation, ceil_mode)
    places = padded(torch.arange(math.prod(x.shape[2:])).reshape(x.shape[2:]), pairs, -1).flatten()
    return output[kept], places[winners[kept]].to(torch_dtype(indices_dtype))


def _max(**arguments: Any) -> Any:
    return _max_with_indices(**arguments)[0]


def _max_backward(indices: Any, **arguments: Any) -> Any:
    return gradient(_max, "x")(**arguments)


def _average(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
) -> Any:
    stride, pairs, kept = _geometry(x, kernel_size, stride, padding, 1)

    def pool(image: Any) -> Any:
        avg_pool = getattr(functional, f"avg_pool{x.ndim - 2}d")
        return avg_pool(padded(image, pairs), kernel_size, stride, 0, ceil_mode)[kept]

    return pool(x) if count_include_pad else pool(x) / pool(torch.ones_like(x))


def _adaptive(x: Any, output_size: Any) -> Any:
    return getattr(functional, f"adaptive_avg_pool{x.ndim - 2}d")(x, output_size)


def _adaptive_backward(x: Any, output_grad: Any) -> Any:
    return gradient(_adaptive, "x")(output_grad, x=x, output_size=output_grad.shape[2:])


def _sliding_rows(n: int) -> Iterator[Row]:
    maxima: Callable[[Draw], Samples] = functools.partial(_windows, n, dilated=True)
    averages: Callable[[Draw], Samples] = functools.partial(_windows, n, dilated=False)

    def indexed(draw: Draw) -> Samples:
        for count, sample in enumerate(maxima(draw)):
            yield sample | ({"indices_dtype": draw.choice("i16", "i32")} if count % 2 else {})

    def max_gradients(draw: Draw) -> Samples:
        for sample in indexed(draw):
            output, indices = evaluate(_max_with_indices, sample)
            sample.pop("indices_dtype", None)
            yield sample | {"output_grad": draw(*output.shape), "indices": indices}

    def average_gradients(draw: Draw) -> Samples:
        return (sample | {"output_grad": draw(*evaluate(_average, sample)[0].shape)} for sample in averages(draw))

    invalid = [
        bad(f"rank {n + 1}", x=zeros(3, *[5] * n)),
        bad("does not fit", kernel_size=6),
        bad("kernel_size must be at least 1, not 0", kernel_size=0),
        bad("stride must be at least 1, not 0", stride=0),
        bad(f"{n + 1} entries", kernel_size=[2] * (n + 1)),
        bad("no element", padding=2),
        bad("-1", padding=-1),
    ]
    dilated = [*invalid, bad("dilation must be at least 1", dilation=0)]
    dilated.append(bad("no element", x=zeros(2, 3, *[1] * n), dilation=2, padding=1))
    narrow = [bad("f32", indices_dtype="f32"), bad("i8", x=zeros(1, 1, *[200] * n), indices_dtype="i8")]
    wrong_grad = bad("output_grad is f32[2,3,3", output_grad=zeros(2, 3, *[3] * n))
    yield Row(f"max_pool{n}d", maxima, _max, invalid=dilated, exact=True)
    yield Row(f"max_pool{n}d_with_indices", indexed, _max_with_indices, invalid=dilated + narrow, exact=True)
    yield Row(
        f"max_pool{n}d_with_indices_backward",
        max_gradients,
        _max_backward,
        invalid=[*dilated, wrong_grad, bad("indices is i64[2]", indices=zeros(2, dtype="i64"))],
        faults=out_of_range("indices", 5**n, 2, 3, *[2] * n),
    )
    yield Row(f"avg_pool{n}d", averages, _average, invalid=invalid)
    yield Row(f"avg_pool{n}d_backward", average_gradients, gradient(_average, "x"), invalid=[*invalid, wrong_grad])


def _adaptive_rows(n: int) -> Iterator[Row]:
    def samples(draw: Draw) -> Samples:
        yield {"x": draw(draw.batch, 3, *[6] * n), "output_size": 3}
        yield {"x": draw(draw.batch, 2, *draw.sizes(n, 1, 7)), "output_size": 1}
        yield {"x": draw(draw.batch, 2, *[3] * n), "output_size": 3}
        for _ in range(3):
            yield {"x": draw(draw.batch, 2, *draw.sizes(n, 1, 11)), "output_size": draw.sizes(n, 1, 7)}

    def gradients(draw: Draw) -> Samples:
        for sample in samples(draw):
            yield {"x": sample["x"], "output_grad": draw(*sample["x"].shape[:2], *as_list(sample["output_size"], n))}

    invalid = [bad(f"rank {n + 1}", x=zeros(3, *[6] * n)), bad("empty", x=zeros(2, 3, *[0] * n))]
    sizes = [bad("at least 1, not 0", output_size=0), bad(f"{n + 1} entries", output_size=[1] * (n + 1))]
    wrong_grad = bad("output_grad is f32[2,4,", output_grad=zeros(2, 4, *[3] * n))
    yield Row(f"adaptive_avg_pool{n}d", samples, _adaptive, invalid=invalid + sizes)
    yield Row(f"adaptive_avg_pool{n}d_backward", gradients, _adaptive_backward, invalid=[*invalid, wrong_grad])


ROWS = [*_sliding_rows(1), *_sliding_rows(2), *_adaptive_rows(1), *_adaptive_rows(2), *_adaptive_rows(3)]
