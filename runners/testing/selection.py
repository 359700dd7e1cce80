"""Rows for sizes that depend on data, and for the ops that select elements by their values."""

from typing import Any

import numpy as np

from ir import DType
from runners.testing.draw import Draw
from runners.testing.reference import torch
from runners.testing.row import ANY, NUMBERS, Row, Samples, bad, zeros

_INTEGERS = [dtype for dtype in reversed(NUMBERS) if dtype.is_integer]


def _sizes(draw: Draw) -> Samples:
    dtype = draw.dtype.numpy if draw.dtype.is_integer else np.int64
    yield {"x": np.array(5, dtype), "size": 5}
    yield {"x": np.zeros((1, 1), dtype), "size": 0}


def _sparse(draw: Draw) -> Samples:
    fixed = draw.array(np.arange(draw.batch * 3).reshape(-1, 3) % 3)
    for x in (fixed, draw.tied(*draw.sizes(3, 1, 5)), draw.edges(), draw.array(1), draw.array(0), draw.array([0, 0])):
        yield {"x": x, "size": int(np.count_nonzero(x))}


def _boxes(draw: Draw) -> Samples:
    """Corners on a small grid, so that overlaps are exact. Some equal the threshold, and some boxes are inside out."""
    for shape, threshold, limit in ((draw.batch, 9), 0.25, 9), ((40,), 0.375, 40), ((2, draw.batch, 30), 0, 3):
        low = draw.rng.integers(0, 6, (*shape, 2))
        boxes = draw.array(np.concatenate([low, low + draw.rng.integers(-1, 6, low.shape)], -1))
        yield {"boxes": boxes, "candidates": ~draw.mask(*shape), "iou_threshold": threshold, "limit": limit}
    nested = draw.array([[0, 0, 8, 1], [0, 0, 2, 1], [0, 0, 4, 1]])
    yield {"boxes": nested, "candidates": np.ones(3, bool), "iou_threshold": 0.25, "limit": 5}


def _nms_mask(boxes: Any, candidates: Any, iou_threshold: float, limit: int) -> Any:
    """From the table of all overlaps, for every group at once."""
    a, b = boxes.unsqueeze(-2), boxes.unsqueeze(-3)
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1)
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(-1)
    overlaps = shared / (areas.unsqueeze(-1) + areas.unsqueeze(-2) - shared) > iou_threshold
    kept = torch.zeros_like(candidates)
    for box in range(kept.shape[-1]):
        kept[..., box] = candidates[..., box] & ~(kept & overlaps[..., box, :]).any(-1) & (kept.sum(-1) < limit)
    return kept


ROWS = [
    Row(
        "as_size",
        _sizes,
        lambda x, size: x.long().reshape(()),
        _INTEGERS,
        [bad("f32[]", x=zeros()), bad("i64[2]", x=zeros(2, dtype=DType.I64))],
        [bad("a size of 6", size=6)],
        exact=True,
    ),
    Row(
        "nonzero",
        _sparse,
        lambda x, size: x.nonzero(),
        ANY,
        [bad("size 7", size=7), bad("-1", size=-1)],
        [bad("a size of 3", size=3), bad("a size of 5", size=5)],
        exact=True,
    ),
    Row(
        "nms_mask",
        _boxes,
        _nms_mask,
        invalid=[
            bad("f32[2,9,3]", boxes=zeros(2, 9, 3)),
            bad("bool[2,8]", candidates=zeros(2, 8, dtype="bool")),
            bad("at most 1", iou_threshold=1.5),
            bad("-1", limit=-1),
        ],
        exact=True,
    ),
]
