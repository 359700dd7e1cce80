"""Sampling an image at given positions."""

from typing import Literal

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


def grid_sample(
    x: TensorLike,
    grid: TensorLike,
    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Samples ``x``, which has one to three spatial axes, at the points of a ``[batch, *spatial, coordinates]`` grid.

    A point's coordinates start with the last axis: x, then y. -1 and 1 are the outer edges of the first and the last
    element, or with ``align_corners`` their centres. ``bicubic`` takes at most two axes.
    """
    return emit(ir.GridSampleOpIr, (x, grid), mode, padding_mode, align_corners)[0]
