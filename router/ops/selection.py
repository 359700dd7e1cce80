"""Results whose size depends on data. Live, each waits for the runner. In a capture, each makes a new named size."""

import math
from typing import Any

import ir
from ir.dim import differ
from ir.dtype import DTypeLike
from ir.ops import check
from router.composite import Composite
from router.emit import emit, recorder_for
from router.ops import groups
from router.ops.indexing import index_select
from router.ops.sorting import argsort
from router.shorthands import expand, reshape
from router.tensor import Operand, Tensor, TensorLike, own_handle


def as_size(x: TensorLike, name: str = "size", max: int | None = None) -> int:
    """The one element of an integer tensor, to use as a size: live an int, and in a capture a ``Dim``.

    Args:
        name: What a capture calls it, with a number added if that is taken.
        max: The most that it may be.
    """
    (x,) = Composite("as_size").tensors(x=x)
    return recorder_for("as_size", [x]).size_from(x, ir.Dim(name, 0, max))


def arange(start: Operand, end: Operand | None = None, step: Operand = 1, dtype: DTypeLike | None = None) -> Tensor:
    """As ``client.arange``, on the client of the bounds that are tensors. Each of those has one element."""
    bounds = [bound for bound in (start, end, step) if isinstance(bound, Tensor)]
    if not bounds:
        raise Composite("arange").invalid("at least one argument must be a Tensor; for numbers, use client.arange")
    return bounds[0].client.arange(start, end, step, dtype)


def nonzero(x: TensorLike, size: int | None = None) -> Tensor:
    """The indices of the elements that are not zero, as ``[count, x.ndim]``.

    Args:
        size: The count, if it is known. Nothing then waits, and another count is an error.
    """
    (x,) = Composite("nonzero").tensors(x=x)
    return emit(ir.NonzeroOpIr, (x,), groups.count_of(x) if size is None else size)[0]


def masked_select(x: TensorLike, mask: TensorLike) -> Tensor:
    """A vector of the elements at which ``mask`` is true. The two are broadcast together."""
    function = Composite("masked_select")
    x, mask = function.tensors(x=x, mask=mask)
    function.check_dtype(check.BOOLS, mask=mask)
    shape = check.broadcast(function, x=x.shape, mask=mask.shape)
    return index_select(reshape(expand(x, shape), [math.prod(shape)]), 0, groups.positions(expand(mask, shape)))


def unique(x: TensorLike, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> Any:
    """The distinct elements, or slices along ``dim``, in ascending order. Each NaN is distinct.

    Args:
        return_inverse: Also give, for each element or slice, its position in the result.
        return_counts: Also give how often each occurs.
    """
    function = Composite("unique")
    (x,) = function.tensors(x=x)
    found = groups.Groups(x, None if dim is None else check.axis(function, dim, own_handle(x)))
    results = [found.values()]
    results += [found.inverse()] if return_inverse else []
    results += [found.counts()] if return_counts else []
    return tuple(results) if len(results) > 1 else results[0]


def nms(boxes: TensorLike, scores: TensorLike, iou_threshold: float) -> Tensor:
    """Non-maximum suppression: the indices of the boxes that are kept, by falling score, and the first of ties first.

    A box, ``(x1, y1, x2, y2)``, is dropped if its intersection over union with a kept one is above the threshold.
    """
    function = Composite("nms")
    boxes, scores = function.tensors(boxes=boxes, scores=scores)
    function.check_dtype(check.FLOATS, boxes=boxes)
    if scores.ndim != 1 or differ(boxes.shape, (*scores.shape, 4)):
        found = f"{own_handle(boxes)} and {own_handle(scores)}"
        raise function.invalid(f"boxes and scores must have the shapes [n,4] and [n], but are {found}")
    order = argsort(reshape(scores, boxes.shape[:1]), descending=True)
    kept = nms_mask(index_select(boxes, 0, order), order.ones_like("bool"), iou_threshold, boxes.shape[0])
    return masked_select(order, kept)


def nms_mask(boxes: TensorLike, candidates: TensorLike, iou_threshold: float, limit: int) -> Tensor:
    """Which boxes ``nms`` keeps, for groups of boxes ``[..., n, 4]`` that are sorted by falling score. It never waits.

    Args:
        candidates: Bools, ``[..., n]``. A box that is not one is dropped, and suppresses no other.
        limit: The most boxes to keep of a group.
    """
    return emit(ir.NmsMaskOpIr, (boxes, candidates), iou_threshold, limit)[0]
