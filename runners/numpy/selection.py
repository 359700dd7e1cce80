"""Sizes that depend on data, and the ops that select elements by their values."""

import numpy as np

import ir
from ir.dtype import Array
from runners.errors import ExecutionError
from runners.numpy.table import kernel


def _check_size(found: int, size: int) -> None:
    if found != size:
        raise ExecutionError(f"the data gives a size of {found}, but the op is for a size of {size}")


@kernel(ir.AsSizeOpIr)
def as_size(op: ir.AsSizeOpIr, x: Array) -> Array:
    _check_size(x.item(), op.size)
    return np.array(op.size, np.int64)


@kernel(ir.NonzeroOpIr)
def nonzero(op: ir.NonzeroOpIr, x: Array) -> Array:
    _check_size(int(np.count_nonzero(x)), op.size)
    return np.argwhere(x).astype(np.int64, copy=False)


@kernel(ir.NmsMaskOpIr)
def nms_mask(op: ir.NmsMaskOpIr, boxes: Array, candidates: Array) -> Array:
    kept = np.zeros(candidates.shape, bool)
    for group in np.argwhere(candidates.any(-1)):
        at = tuple(group)
        kept[at][_survivors(boxes[at], np.flatnonzero(candidates[at]), op.iou_threshold, op.limit)] = True
    return kept


def _survivors(boxes: Array, rest: Array, threshold: float, limit: int) -> list[int]:
    """Each round keeps the first of ``rest``, and drops those that it suppresses."""
    corners = boxes.T[:, rest]
    table = np.vstack([corners, (corners[2] - corners[0]) * (corners[3] - corners[1])])
    kept: list[int] = []
    while rest.size and len(kept) < limit:
        kept.append(rest[0])
        first, others = table[:, :1], table[:, 1:]
        sides = np.maximum(np.minimum(first[2:4], others[2:4]) - np.maximum(first[:2], others[:2]), 0)
        shared = sides[0] * sides[1]
        stays = ~((shared / (first[4] + others[4] - shared)).astype(np.float64) > threshold)
        rest, table = rest[1:][stays], others[:, stays]
    return kept
