"""Rows for reductions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir import DType
from runners.testing.draw import Draw
from runners.testing.reference import as_list, torch
from runners.testing.row import ANY, FLOATS, NUMBERS, Row, Samples, bad, zeros


def _choices(draw: Draw) -> Samples:
    """Samples that reduce no empty axis."""
    yield {"x": draw(draw.batch, 3, 5), "dim": 1}
    yield {"x": draw.tied(draw.batch, *draw.sizes(3, 2, 3)), "dim": (-1, 1), "keepdim": draw.flag()}
    yield {"x": draw(*draw.sizes(3, 1, 5)), "dim": draw.size(-3, 2), "keepdim": True}
    yield {"x": draw(3, 4), "keepdim": draw.flag()}
    yield {"x": draw()}
    if draw.dtype.is_float:
        yield {"x": draw.array([[1, np.nan, 3, np.nan], [1, np.inf, 2, 3], [-np.inf] * 4, [0, 0, 0, 0]]), "dim": -1}
    else:
        yield {"x": draw.edges()[1:]}


def _totals(draw: Draw) -> Samples:
    yield from _choices(draw)
    yield {"x": draw(draw.batch, 3), "dim": 0}


def _variances(draw: Draw) -> Samples:
    yield from _totals(draw)
    yield {"x": draw(draw.batch, 6), "dim": 1, "correction": 1}
    yield {"x": draw(3, 1), "dim": 1, "correction": 1}
    yield {"x": draw.array(1000 + 8 * draw.rng.standard_normal((3, 50))), "dim": 1}


def _reduce(last: Callable[..., Any], x: Any, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    """Merges the axes in ``dim`` into one at the end, for ``last`` to reduce."""
    axes = range(x.ndim) if dim is None else sorted(axis % x.ndim for axis in as_list(dim, 1))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    result = last(x.permute(kept + list(axes)).flatten(len(kept)), **options)
    return result.reshape([size if axis in kept else 1 for axis, size in enumerate(x.shape)]) if keepdim else result


def _row(name: str, last: Callable[..., Any], dtypes: Sequence[DType], samples: Any = _totals) -> Row:
    invalid = [bad("dim 3", dim=3), bad("twice", dim=(1, -2)), bad("empty", dim=())]
    if samples is _choices:
        invalid.append(bad("f32[2,0,5]", x=zeros(2, 0, 5)))
    return Row(name, samples, functools.partial(_reduce, last), dtypes, invalid, exact=samples is _choices)


def _ordered(x: Any) -> Any:
    return x.long() if x.dtype == torch.bool else x


def _running(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 40), "dim": -1}
    yield {"x": draw(draw.batch, *draw.sizes(2, 1, 6)), "dim": draw.size(-3, 2)}
    yield {"x": draw.edges()[::-1].copy(), "dim": 0}


def _tops(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 9), "k": 3, "dim": -1}
    yield {"x": draw(draw.batch, 4), "k": 0, "dim": 1}
    for largest in (True, False):
        yield {"x": draw.tied(draw.batch, 40, 2), "k": draw.size(1, 40), "dim": 1, "largest": largest}
        yield {"x": draw.edges(), "k": len(draw.edges()), "dim": 0, "largest": largest}
        yield {"x": draw.edges(), "k": 2, "dim": 0, "largest": largest}


def _topk(x: Any, k: int, dim: int, largest: bool = True) -> Any:
    """By a stable sort, since PyTorch's topk breaks ties in any order."""
    return [part.narrow(dim, 0, k) for part in torch.sort(x, dim=dim, descending=largest, stable=True)]


ROWS = [
    _row("sum", lambda x: x.sum(-1), ANY),
    _row("prod", lambda x: x.prod(-1), ANY),
    _row("mean", lambda x: x.mean(-1), FLOATS),
    _row("var", lambda x, correction=0: x.var(-1, correction=correction), FLOATS, _variances),
    _row("any", lambda x: x.any(-1).bool(), ANY),
    _row("all", lambda x: x.all(-1).bool(), ANY),
    _row("max", lambda x: x.amax(-1), ANY, _choices),
    _row("min", lambda x: x.amin(-1), ANY, _choices),
    _row("argmax", lambda x: _ordered(x).argmax(-1), ANY, _choices),
    _row("argmin", lambda x: _ordered(x).argmin(-1), ANY, _choices),
    Row("cumsum", _running, lambda x, dim: x.cumsum(dim), ANY, [bad("dim 2", dim=2)]),
    Row("topk", _tops, _topk, NUMBERS, [bad("10", k=10), bad("-1", k=-1), bad("dim 2", dim=2)], exact=True),
]
