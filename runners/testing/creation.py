"""Rows for ops that make a tensor from numbers, or from another one's shape."""

from typing import Any

from runners.testing.draw import Draw
from runners.testing.reference import torch, torch_dtype
from runners.testing.row import ANY, NUMBERS, Row, Samples, bad


def _fulls(draw: Draw) -> Samples:
    yield {"shape": (draw.batch, 3), "value": draw.number, "dtype": str(draw.dtype)}
    yield {"shape": (), "value": draw.edges()[-1].item(), "dtype": str(draw.dtype)}


def _ranges(draw: Draw) -> Samples:
    yield {"start": 0, "end": 5 * draw.batch, "step": 1, "dtype": str(draw.dtype)}
    yield {"start": 100, "end": draw.size(0, 50), "step": -7, "dtype": str(draw.dtype)}
    if draw.dtype.is_float:
        yield {"start": -1.5, "end": 300.05, "step": 0.1, "dtype": str(draw.dtype)}


def _likes(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3)}
    yield {"x": draw.edges(), "dtype": str(draw.choice(*ANY))}


def _filled(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3), "fill_value": draw.number}
    yield {"x": draw.edges(), "fill_value": 7, "dtype": str(draw.choice(*NUMBERS))}


def _full_like(x: Any, fill_value: float, dtype: str | None = None) -> Any:
    return torch.full_like(x, fill_value, dtype=dtype and torch_dtype(dtype))


ROWS = [
    Row(
        "full",
        _fulls,
        lambda shape, value, dtype: torch.full(shape, value, dtype=torch_dtype(dtype)),
        ANY,
        [bad("-1", shape=(2, -1)), bad("0.75", dtype="i32"), bad("256", value=256, dtype="u8")],
        exact=True,
    ),
    Row(
        "arange",
        _ranges,
        lambda start, end, step, dtype: torch.arange(start, end, step, dtype=torch_dtype(dtype)),
        NUMBERS,
        [bad("step", step=0), bad("0.5", step=0.5, dtype="i64"), bad("299", end=300, dtype="i8")],
    ),
    Row("zeros_like", _likes, lambda x, dtype=None: _full_like(x, 0, dtype), ANY, exact=True),
    Row("ones_like", _likes, lambda x, dtype=None: _full_like(x, 1, dtype), ANY, exact=True),
    Row("full_like", _filled, _full_like, ANY, [bad("0.75", dtype="i64")], exact=True),
]
