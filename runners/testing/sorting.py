"""Rows for sorting, and for the running products and extremes."""

from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.row import ANY, Row, Samples, bad


def _lines(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 9), "dim": -1}
    yield {"x": draw.tied(draw.batch, 21, 2), "dim": 1}
    yield {"x": draw(draw.batch, 3), "dim": 0}
    yield {"x": draw(2, 1), "dim": 1}
    yield {"x": np.concatenate([draw.edges()[::-1], draw.edges()]), "dim": 0}


def _sorts(draw: Draw) -> Samples:
    for sample in _lines(draw):
        yield from (sample, sample | {"descending": True})


def _sort(x: Any, dim: int, descending: bool = False) -> Any:
    return tuple(x.sort(dim=dim, descending=descending, stable=True))


def _factors(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7), "dim": -1}
    yield {"x": draw(draw.batch, 3, 2), "dim": 0}
    yield {"x": draw.tied(5, 6), "dim": 0}
    yield {"x": draw.edges()[::-1].copy(), "dim": 0}


_NO_AXIS = [bad("dim 2", dim=2)]

ROWS = [
    Row("sort", _sorts, _sort, ANY, _NO_AXIS, exact=True),
    Row("argsort", _sorts, lambda **arguments: _sort(**arguments)[1], ANY, _NO_AXIS, exact=True),
    Row("cumprod", _factors, lambda x, dim: x.cumprod(dim), ANY, _NO_AXIS),
    Row("cummax", _lines, lambda x, dim: tuple(x.cummax(dim)), ANY, _NO_AXIS, exact=True),
    Row("cummin", _lines, lambda x, dim: tuple(x.cummin(dim)), ANY, _NO_AXIS, exact=True),
]
