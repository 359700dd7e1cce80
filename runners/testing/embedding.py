"""Rows for embedding and its gradient."""

from typing import Any

from runners.testing.draw import Draw
from runners.testing.reference import functional, gradient
from runners.testing.row import Row, Samples, bad, out_of_range, zeros


def _lookups(draw: Draw) -> Samples:
    yield {"weight": draw(7, 3), "indices": draw.indices(7, draw.batch, 5)}
    yield {"weight": draw(4, 2), "indices": draw.indices(4)}
    for dtype in ("i8", "i16", "i32", "u8"):  # Rows times features would overflow the narrowest of these.
        shape = (draw.batch, *draw.sizes(draw.size(0, 2), 1, 9))
        yield {"weight": draw(100, draw.size(3, 9)), "indices": draw.indices(100, *shape, dtype=dtype)}


def _gradients(draw: Draw) -> Samples:
    for sample in _lookups(draw):
        yield sample | {"output_grad": draw(*sample["indices"].shape, sample["weight"].shape[1])}


def _embedding(weight: Any, indices: Any) -> Any:
    return functional.embedding(indices.long(), weight)


_INVALID = [bad("rank 1", weight=zeros(7)), bad("indices f32[2,5]", indices=zeros(2, 5))]
_FAULTS = out_of_range("indices", 7, 2, 5)

ROWS = [
    Row("embedding", _lookups, _embedding, invalid=_INVALID, faults=_FAULTS, exact=True),
    Row(
        "embedding_backward",
        _gradients,
        gradient(_embedding, "weight"),
        invalid=[*_INVALID, bad("f32[2,5,4]", output_grad=zeros(2, 5, 4))],
        faults=_FAULTS,
    ),
]
