"""RoI align, which both importers use. The number of boxes may be a named size."""

import functools

from ir import DType, InvalidOpError
from ir.dim import surely
from router import ops
from router.capturing import require
from router.importers.movement import positions, take
from router.importers.rules import Refusal
from router.shorthands import cast, permute, reshape, wide
from router.tensor import Tensor

_NEARBY = 6
"""Adaptive samples are over half an element apart, so this many in a row include all that read one element."""


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    size: tuple[int, int],
    *,
    scale: float,
    samples: int,
    aligned: bool,
    largest: bool = False,
) -> Tensor:
    """Divides each box of an image into bins, and averages bilinear samples in each: ``[boxes, channels, *size]``.

    Args:
        boxes: A row of left, top, right and bottom for each, which ``scale`` turns into positions in ``x``.
            They get no gradient, as in torchvision.
        images: For each box, the index of its image in ``x``.
        samples: How many a bin has along each axis. If it is not positive, that is the bin's length, rounded up.
        aligned: Whether elements have their centres at halves. Otherwise a box is at least one element long.
        largest: Takes the largest term of any sample, in place of the average.
    """
    if x.ndim != 4 or boxes.ndim != 2 or images.ndim != 1 or min(size) < 1 or surely(boxes.shape[1] != 4):
        shapes = f"boxes of shape {boxes.shape} with indices of shape {images.shape}"
        raise InvalidOpError(f"it cannot pool {shapes}, from images of shape {x.shape}, to {size}")
    if largest and samples <= 0:
        raise Refusal("the largest of an adaptive number of samples is not supported")
    require(boxes.shape[1] == 4)
    require(images.size == boxes.shape[0])
    corners = cast(ops.stop_gradient(boxes), x.dtype.compute)[:, :, None, None] * scale - (0.5 if aligned else 0)
    rows = _bins(corners[:, 1], corners[:, 3], size[0], aligned)
    columns = _bins(corners[:, 0], corners[:, 2], size[1], aligned)
    images = ops.index_select(positions(x, x.shape[0]), 0, images)  # This checks their range.
    if samples > 0:
        return cast(_sampled(wide(x), images, rows, columns, samples, largest), x.dtype)
    return cast(_adaptive(wide(x), images, rows, columns), x.dtype)


Bins = tuple[Tensor, Tensor]
"""Along one axis, where they start, as ``[boxes, bins, 1]``, and how long they are, as ``[boxes, 1, 1]``."""


def _bins(first: Tensor, last: Tensor, count: int, aligned: bool) -> Bins:
    length = (last - first if aligned else ops.clamp(last - first, 1, None)) / count
    return first + _steps(first, count)[:, None] * length, length


def _steps(like: Tensor, count: int) -> Tensor:
    return cast(positions(like, count), like.dtype)


def _reach(points: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The nearest positions inside an axis, and whether the points are near enough to it to count."""
    return ops.clamp(points, 0, size - 1), (points >= -1) & (points <= size)


def _taps(bins: Bins, samples: int, size: int) -> list[tuple[Tensor, Tensor]]:
    """The elements before and after each sample, with their weights, as ``[boxes, bins, samples]``."""
    starts, length = bins
    points, counts = _reach(starts + (_steps(starts, samples) + 0.5) * length / samples, size)
    before = ops.floor(points)
    index, fraction = cast(before, DType.I64), points - before
    after = ops.clamp(index + 1, 0, size - 1)
    return [(index, ops.where(counts, 1 - fraction, 0)), (after, ops.where(counts, fraction, 0))]


def _sampled(x: Tensor, images: Tensor, rows: Bins, columns: Bins, samples: int, largest: bool) -> Tensor:
    batch, channels, height, width = x.shape
    pixels = reshape(permute(x, (0, 2, 3, 1)), (batch * height * width, channels))
    across, terms = _taps(columns, samples, width), []
    for row, row_weight in _taps(rows, samples, height):
        for column, column_weight in across:
            index = ((images[:, None, None] * height + row) * width)[..., None, None] + column[:, None, None]
            weight = row_weight[..., None, None] * column_weight[:, None, None]
            terms.append(take(pixels, 0, index) * weight[..., None])
    combine, reduce = (ops.maximum, ops.max) if largest else (ops.add, ops.mean)
    return permute(reduce(functools.reduce(combine, terms), (2, 4)), (0, 3, 1, 2))


def _shares(bins: Bins, size: int) -> Tensor:
    """The weight of each element of an axis in each bin's average, as ``[boxes, bins, size]``."""
    starts, length = (part[..., None] for part in bins)
    count, elements = ops.ceil(length), _steps(starts, size)[:, None]
    divisor = ops.clamp(count, 1, None)
    first = ops.floor((elements - 1 - starts) / ops.clamp(length / divisor, 0.5, None) - 0.5)
    samples = ops.clamp(first, 0, None) + _steps(starts, _NEARBY)
    points, counts = _reach(starts + (samples + 0.5) * length / divisor, size)
    return ops.sum(ops.where(counts & (samples < count), ops.relu(1 - abs(points - elements)), 0) / divisor, 3)


def _adaptive(x: Tensor, images: Tensor, rows: Bins, columns: Bins) -> Tensor:
    """As two matrix products, whose sizes do not depend on how many samples the boxes have."""
    batch, channels, height, width = x.shape
    down, across = _shares(rows, height), _shares(columns, width)
    count, bins = down.shape[:2]
    down = ops.where((images[:, None] == positions(x, batch))[:, None, :, None], down[:, :, None], 0)
    lines = reshape(permute(x, (0, 2, 1, 3)), (batch * height, channels * width))
    strips = reshape(reshape(down, (count * bins, batch * height)) @ lines, (count, bins * channels, width))
    return permute(reshape(strips @ permute(across, (0, 2, 1)), (count, bins, channels, across.shape[1])), (0, 2, 1, 3))
