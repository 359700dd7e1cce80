"""Results whose size depends on data."""

import numpy as np

from ir import DType, InvalidOpError
from ir.dim import minimum
from router import ops
from router.importers.onnx.data_sizes import sizes_in
from router.importers.onnx.table import Node, axis_of, constant, recorder, rule, static
from router.ops import groups
from router.shorthands import cast, expand, reshape
from router.tensor import Tensor

_MOST_BOXES = 2**40  # PyTorch's exporter gives the largest i64 for no limit.


@rule("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    if recorder().knows(x):
        return constant(np.argwhere(static(x, "input")).T, DType.I64)
    return ops.transpose(ops.nonzero(x), 0, 1)


@rule("Compress")
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(axis, x.ndim))
    return ops.index_select(x, axis, groups.positions(condition))


@rule("Unique")
def unique(node: Node, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    dim = None if axis is None else axis_of(axis, x.ndim)
    found = groups.Groups(x, dim)
    values, firsts, inverse, counts = found.values(), found.firsts(), found.inverse(), found.counts()
    inverse = reshape(inverse, (inverse.size,))
    if sorted:
        return values, firsts, inverse, counts
    order = ops.argsort(firsts)
    return ops.index_select(values, dim or 0, order), firsts[order], ops.argsort(order)[inverse], counts[order]


@rule("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """``boxes`` is ``[batch, n, 4]`` and ``scores`` ``[batch, classes, n]``. It gives rows of those three indices."""
    if boxes.ndim != 3 or scores.ndim != 3:
        raise InvalidOpError(f"boxes and scores must have three axes, not {boxes.ndim} and {scores.ndim}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        corners = [first - second / 2, first + second / 2]
    else:  # Either diagonal will do.
        corners = [ops.minimum(first, second), ops.maximum(first, second)]
    batch, classes, count = scores.shape
    scores, order = ops.sort(scores, descending=True)
    each = expand(reshape(ops.concat(corners, 2), (batch, 1, count, 4)), (batch, classes, count, 4))
    each = ops.gather(each, 2, expand(order[..., None], each.shape))
    candidates = ops.ones_like(order, "bool") if score_threshold is None else scores > reshape(score_threshold, ())
    (most,) = [0] if limit is None else sizes_in(ops.clamp(cast(limit, DType.I64), 0, _MOST_BOXES), "limit")
    overlap = 0.0 if iou_threshold is None else static(iou_threshold, "iou_threshold").item()
    kept = ops.nms_mask(each, candidates, overlap, minimum(most, count))
    return ops.concat([ops.nonzero(kept)[:, :2], order[kept][:, None]], 1)
