"""Rows for sampling an image at given positions."""

import itertools
from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.reference import functional
from runners.testing.row import Row, Samples, bad, zeros

_PADDINGS = ("zeros", "border", "reflection")


def _samples(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3, 4, 5), "grid": draw(draw.batch, 3, 6, 2)}
    for mode, padding in itertools.product(("nearest", "bilinear", "bicubic"), _PADDINGS):
        options = {"mode": mode, "padding_mode": padding, "align_corners": draw.flag()}
        axes = 2 if mode == "bicubic" else draw.size(1, 3)
        grid = 2 * draw.rng.standard_normal((draw.batch, *draw.sizes(axes, 2, 3), axes))
        yield {"x": draw(draw.batch, 2, *draw.sizes(axes, 1, 5)), "grid": draw.array(grid)} | options
    for padding, aligned in zip(_PADDINGS, (False, True, True), strict=True):  # On elements, and on the edges.
        grid = draw.array(draw.rng.integers(-6, 7, (1, 5, 5, 2)) / 4)
        yield {"x": draw(1, 1, 5, 4), "grid": grid, "padding_mode": padding, "align_corners": aligned}
    far = draw.array([[[[np.inf, 0.25], [0.25, -np.inf], [6e4, -6e4]]]])
    yield {"x": draw(1, 1, 3, 2), "grid": far, "padding_mode": "border"}
    yield {"x": draw(1, 1, 3, 2), "grid": draw.array([[[[np.nan, 0.25], [0.25, np.inf]]]]), "mode": "nearest"}


def _reference(x: Any, grid: Any, align_corners: bool = False, **options: Any) -> Any:
    if x.ndim == 3:  # PyTorch takes a signal as an image of one row.
        return _reference(x[:, :, None], functional.pad(grid[:, None], (0, 1)), align_corners, **options)[:, :, 0]
    return functional.grid_sample(x, grid, align_corners=align_corners, **options)


_INVALID = [
    bad("1 to 3 spatial axes", x=zeros(2, 3)),
    bad("1 to 2 spatial axes", x=zeros(2, 3, 4, 5, 6), mode="bicubic"),
    bad("no element", x=zeros(2, 3, 0, 5)),
    bad("rank 3", grid=zeros(2, 3, 2)),
    bad("call for f32[2,3,6,2]", grid=zeros(2, 3, 6, 3)),
    bad("call for f32[2,3,6,2]", grid=zeros(1, 3, 6, 2)),
    bad("lanczos3", mode="lanczos3"),
    bad("wrap", padding_mode="wrap"),
]

ROWS = [Row("grid_sample", _samples, _reference, invalid=_INVALID)]
