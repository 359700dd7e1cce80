"""Results whose size depends on data. PyTorch has a new symbol there, so these rules cannot ask for ``call.shape``."""

from collections.abc import Iterator
from typing import Any

from ir import DType
from ir.dim import maximum, surely
from router import ops
from router.capturing import require
from router.importers.rules import Refusal
from router.importers.torch.shape import sliced
from router.importers.torch.table import RULES, ModelCall, cast, constant, full, model_rule
from router.ops import groups
from router.shorthands import reshape
from router.tensor import Tensor

_MASKS = (DType.BOOL, DType.U8)


@model_rule("nonzero")
def _nonzero(call: ModelCall, x: Tensor) -> Tensor:
    known = call.value_of(x)
    return ops.nonzero(x) if known is None else constant(known.nonzero().cpu().numpy())


@model_rule("masked_select")
def _masked_select(call: ModelCall, x: Tensor, mask: Tensor) -> Tensor:
    return ops.masked_select(x, mask)


def _without_masks(call: ModelCall, x: Tensor, indices: list[Tensor | None]) -> Iterator[Tensor | None]:
    """A mask stands for a vector of indices on each of its axes."""
    axis = 0
    for index in indices:
        if index is None or index.dtype not in _MASKS:
            yield index
            axis += 1
            continue
        rows = _nonzero(call, index)
        for own, size in enumerate(index.shape):
            require(size == x.shape[axis], "a mask")
            yield rows[:, own]
            axis += 1


@model_rule("index.Tensor")
def _index(call: ModelCall, x: Tensor, indices: list[Tensor | None]) -> Any:
    (axis, mask), *more = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if mask.dtype is DType.BOOL and not more:
        known = call.value_of(mask)
        return x[(slice(None),) * axis + (mask if known is None else known.cpu().numpy(),)]
    return RULES["index.Tensor"](call, x, list(_without_masks(call, x, indices)))


@model_rule("index_put")
def _index_put(call: ModelCall, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Any:
    """One mask with one value needs no count."""
    (dim, mask), *more = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    each = values.shape[: max(values.ndim - (x.ndim - dim - mask.ndim), 0)]
    if more or mask.dtype is not DType.BOOL or not all(surely(size == 1) for size in each):
        indices = list(_without_masks(call, x, indices))
    return RULES["index_put"](call, x, indices, values, accumulate)


@model_rule("slice.Tensor")
def _slice(call: ModelCall, x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Any:
    if not call.has_new_size:
        return RULES["slice.Tensor"](call, x, dim, start, end, step)
    return sliced(x, dim, start, end, step)


@model_rule("arange.start_step")
def _arange(call: ModelCall, *arguments: Any) -> Any:
    """A float that is computed is a tensor here, so the length of its range is read."""
    if any(isinstance(one, Tensor) for one in arguments) and not (call.has_new_size and call.dtype.is_float):
        raise Refusal("a float that is computed can be a bound only if the data decides it, and the range is of floats")
    return RULES["arange.start_step"](call, *arguments)


def _grouped(call: ModelCall, x: Tensor, dim: int | None, *, consecutive: bool) -> tuple[Tensor | None, ...]:
    found = groups.Groups(x, dim, consecutive=consecutive)
    parts = (found.values, found.inverse, found.counts)[: len(call.expected)]
    return tuple(part() if not place or call.uses(place) else None for place, part in enumerate(parts))


@model_rule("_unique _unique2")
def _unique(call: ModelCall, x: Tensor, *_: bool) -> Any:
    return _grouped(call, x, None, consecutive=False)


@model_rule("unique_dim unique_dim_consecutive")
def _unique_along(call: ModelCall, x: Tensor, dim: int, *_: bool) -> Any:
    return _grouped(call, x, dim, consecutive="consecutive" in call.name)


@model_rule("unique_consecutive")
def _unique_consecutive(call: ModelCall, x: Tensor, return_inverse: bool, return_counts: bool, dim: int | None) -> Any:
    return _grouped(call, x, dim, consecutive=True)


@model_rule("bincount")
def _bincount(call: ModelCall, x: Tensor, weights: Tensor | None, least: int) -> Tensor:
    x = cast(x, DType.I64)
    length = maximum(ops.as_size(ops.max(ops.pad(x + 1, [(0, 1)])), "bins"), least)
    return ops.scatter_add(full([length], 0, call.dtype), 0, x, 1 if weights is None else cast(weights, call.dtype))


@model_rule("repeat_interleave.Tensor")
def _repeat_interleave(call: ModelCall, repeats: Tensor, total: int | None) -> Tensor:
    """Each index, that many times. It goes up by one wherever a run ends."""
    ends = ops.cumsum(reshape(repeats, [repeats.size]), 0)
    found = ops.as_size(ops.where(ops.any(repeats < 0), -1, ops.sum(repeats)), "total")
    return ops.cumsum(ops.scatter_add(full([found + 1], 0, DType.I64), 0, ends, 1), 0)[:found]


@model_rule("nms")
def _nms(call: ModelCall, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """torchvision's."""
    return ops.nms(boxes, scores, iou_threshold)
