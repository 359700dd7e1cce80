"""Rows for ops that take their indices from a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.reference import torch
from runners.testing.row import ANY, Row, Samples, bad, out_of_range, zeros


def _selections(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7, 3), "dim": 1, "index": draw.indices(7, 4)}
    yield {"x": draw(5, 2), "dim": 0, "index": draw.indices(5, 3 * draw.batch, dtype="u8")}
    yield {"x": draw(draw.batch, 4), "dim": -1, "index": draw.indices(4, dtype="i32")}


def _gathers(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7), "dim": 1, "index": draw.indices(7, draw.batch, 4)}
    yield {"x": draw(100, 3), "dim": 0, "index": draw.indices(100, 5, 3, dtype="i8")}
    for dim in (0, -2, 2):
        sizes = draw.sizes(3, 1, 5)
        taken = [draw.size(1, 9 if axis == dim % 3 else size) for axis, size in enumerate(sizes)]
        yield {"x": draw(*sizes), "dim": dim, "index": draw.indices(sizes[dim], *taken, dtype="i32")}


def _scatters(draw: Draw) -> Samples:
    for count, sample in enumerate(_gathers(draw)):
        larger = [size + count % 2 for size in sample["index"].shape]
        yield sample | {"src": draw.number if count == 2 else draw(*larger)}


def _scatter(name: str) -> Callable[..., Any]:
    def reference(x: Any, dim: int, index: Any, src: Any) -> Any:
        return getattr(x, name)(dim, index.long(), src if torch.is_tensor(src) else x.new_full(index.shape, src))

    return reference


def _reducing_scatters(draw: Draw) -> Samples:
    for reduce in ("prod", "min", "max"):
        ties = {"x": draw.tied(4, 6), "dim": 0, "index": draw.indices(4, 7, 6), "src": draw.tied(7, 6)}
        edges = draw.edges()
        pairs = {"x": edges, "dim": 0, "index": np.arange(len(edges)), "src": np.roll(edges, 2)}
        yield from (sample | {"reduce": reduce} for sample in (*_scatters(draw), ties, pairs))


def _scatter_reduce(x: Any, dim: int, index: Any, src: Any, reduce: str) -> Any:
    src = src[tuple(map(slice, index.shape))] if torch.is_tensor(src) else x.new_full(index.shape, src)
    return x.scatter_reduce(dim, index.long(), src, {"min": "amin", "max": "amax"}.get(reduce, reduce))


def _coordinates(draw: Draw) -> Samples:
    yield {"x": draw(7, 7, 3), "indices": draw.indices(7, draw.batch, 2)}
    yield {"x": draw(100, 3), "indices": draw.indices(3, draw.batch, 5, 2, dtype="i8") * np.array([49, 1], np.int8)}
    yield {"x": draw(4, draw.batch, 3), "indices": draw.indices(4, 1, dtype="i32")}
    yield {"x": draw(3), "indices": draw.indices(1, 2, 0)}


def _coordinate_gathers(draw: Draw) -> Samples:
    yield from _coordinates(draw)
    yield {"x": draw(draw.batch, 3, 4, 5), "indices": draw.indices(4, draw.batch, 3, 6, 1), "batch_dims": 2}
    yield {"x": draw(3, 4, 5), "indices": draw.indices(4, 3, 2), "batch_dims": 1}


def _gather_nd(x: Any, indices: Any, batch_dims: int = 0) -> Any:
    out = x.new_zeros(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])
    for place in np.ndindex(indices.shape[:-1]):
        out[place] = x[(*place[:batch_dims], *indices[place].tolist())]
    return out


def _coordinate_scatters(draw: Draw) -> Samples:
    for sample in _coordinates(draw):
        *places, count = sample["indices"].shape
        yield sample | {"updates": draw(*places, *sample["x"].shape[count:])}
    for reduce in ("sum", "prod", "min", "max"):
        yield {"x": draw(3, 3, 2), "indices": draw.indices(3, 11, 2), "updates": draw(11, 2), "reduce": reduce}


def _scatter_nd(x: Any, indices: Any, updates: Any, reduce: str = "none") -> Any:
    if reduce == "sum":
        return x.index_put(indices.long().unbind(-1), updates, accumulate=True)
    combine = {"prod": torch.mul, "min": torch.minimum, "max": torch.maximum}.get(reduce)
    out = x.clone()
    for place in np.ndindex(indices.shape[:-1]):
        at = tuple(indices[place].tolist())
        out[at] = combine(out[at].clone(), updates[place]) if combine else updates[place]
    return out


def _slices(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7, 3), "dim": 1, "start": draw.indices(6), "length": 2}
    yield {"x": draw(draw.batch, 5), "dim": -1, "start": np.array([2], np.int32), "length": 3}
    yield {"x": draw(4), "dim": 0, "start": np.array(4), "length": 0}
    yield {"x": draw(200), "dim": 0, "start": np.array(120, np.int8), "length": 20}


def _updates(draw: Draw) -> Samples:
    for sample in _slices(draw):
        shape = list(sample["x"].shape)
        shape[sample["dim"]] = sample.pop("length")
        yield sample | {"update": draw(*shape)}


def _update(x: Any, update: Any, dim: int, start: Any) -> Any:
    return x.slice_scatter(update, dim, start.item(), start.item() + update.shape[dim])


_NO_AXIS = bad("dim 3", dim=3)
_INDEX = [_NO_AXIS, bad("f32[2,4]", index=zeros(2, 4)), bad("i64[3,4]", index=zeros(3, 4, dtype="i64"))]
_SOURCE = [*_INDEX, bad("i64[4]", index=zeros(4, dtype="i64")), bad("src f32[2,3]", src=zeros(2, 3))]
_START = [_NO_AXIS, bad("start f32[]", start=zeros()), bad("start i64[2]", start=zeros(2, dtype="i64"))]
_COORDINATES = [
    bad("f32[2,2]", indices=zeros(2, 2)),
    bad("rank 0", indices=zeros(dtype="i64")),
    bad("4 coordinates", indices=zeros(2, 4, dtype="i64")),
]
_BAD_INDICES = out_of_range("index", 7, 2, 4)

ROWS = [
    Row(
        "index_select",
        _selections,
        lambda x, dim, index: x.index_select(dim, index.long()),
        ANY,
        [_NO_AXIS, bad("f32[4]", index=zeros(4)), bad("rank 2", index=zeros(2, 2, dtype="i64"))],
        out_of_range("index", 7, 4),
        exact=True,
    ),
    Row("gather", _gathers, lambda x, dim, index: x.gather(dim, index.long()), ANY, _INDEX, _BAD_INDICES, exact=True),
    Row("scatter", _scatters, _scatter("scatter"), ANY, _SOURCE, _BAD_INDICES, exact=True),
    Row("scatter_add", _scatters, _scatter("scatter_add"), ANY, _SOURCE, _BAD_INDICES),
    Row(
        "scatter_reduce", _reducing_scatters, _scatter_reduce, ANY, [*_SOURCE, bad("mean", reduce="mean")], _BAD_INDICES
    ),
    Row(
        "gather_nd",
        _coordinate_gathers,
        _gather_nd,
        ANY,
        [*_COORDINATES, bad("batch_dims is 1", batch_dims=1), bad("-1", batch_dims=-1)],
        out_of_range("indices", 7, 2, 2),
        exact=True,
    ),
    Row(
        "scatter_nd",
        _coordinate_scatters,
        _scatter_nd,
        ANY,
        [*_COORDINATES, bad("call for f32[2,3]", updates=zeros(2, 4)), bad("mean", reduce="mean")],
        out_of_range("indices", 7, 2, 2),
    ),
    Row(
        "dynamic_slice",
        _slices,
        lambda x, dim, start, length: x.narrow(dim, start.item(), length),
        ANY,
        [*_START, bad("length of 8", length=8), bad("-1", length=-1)],
        out_of_range("start", 6),
        exact=True,
    ),
    Row(
        "dynamic_update_slice",
        _updates,
        _update,
        ANY,
        [*_START, bad("length of 8", update=zeros(2, 8, 3)), bad("f32[2,2,4]", update=zeros(2, 2, 4))],
        out_of_range("start", 6),
        exact=True,
    ),
]
