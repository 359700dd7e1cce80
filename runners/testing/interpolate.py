"""Rows for interpolation and its gradient."""

import math
from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.reference import as_list, functional, gradient, torch
from runners.testing.row import Row, Samples, bad, zeros


def _images(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3, 4, 5), "output_size": 8}
    for mode in ("nearest", "nearest_exact", "bilinear", "bicubic", "lanczos3"):
        yield {"x": draw(draw.batch, 2, 3, 4), "output_size": (6, 4), "mode": mode}
        yield {"x": draw(1, 1, 5, 26), "output_size": (1, 22), "mode": mode, "align_corners": draw.flag()}
        for align_corners in (False, True):
            x = draw(draw.batch, draw.size(1, 3), *draw.sizes(2, 1, 11))
            yield {"x": x, "output_size": draw.sizes(2, 1, 14), "mode": mode, "align_corners": align_corners}


def _gradients(draw: Draw) -> Samples:
    for sample in _images(draw):
        yield sample | {"output_grad": draw(*sample["x"].shape[:2], *as_list(sample["output_size"], 2))}


def _weights(mode: str, size: int, resized: int, align_corners: bool) -> Any:
    """The weight of each input element of one axis in each output element."""
    weights = np.zeros((resized, size))
    for i in range(resized):
        if mode == "nearest":
            weights[i, i * size // resized] = 1
        elif mode == "nearest_exact":
            weights[i, (2 * i + 1) * size // (2 * resized)] = 1
        else:
            centre = i * (size - 1) / max(resized - 1, 1) if align_corners else (i + 0.5) * size / resized - 0.5
            for tap in range(max(math.floor(centre) - 2, 0), min(math.floor(centre) + 4, size)):
                weights[i, tap] = np.sinc(centre - tap) * np.sinc((centre - tap) / 3)
    return torch.from_numpy(weights / weights.sum(1, keepdims=True))


def _interpolate(x: Any, output_size: Any, mode: str = "nearest", align_corners: bool = False) -> Any:
    if mode in ("bilinear", "bicubic"):
        return functional.interpolate(x, output_size, mode=mode, align_corners=align_corners)
    height, width = as_list(output_size, 2)
    return _weights(mode, x.shape[2], height, align_corners) @ x @ _weights(mode, x.shape[3], width, align_corners).T


_INVALID = [
    bad("rank 3", x=zeros(3, 4, 5)),
    bad("empty", x=zeros(2, 3, 0, 5)),
    bad("'area'", mode="area"),
    bad("at least 1, not 0", output_size=(8, 0)),
    bad("3 entries", output_size=(8, 8, 8)),
]

ROWS = [
    Row("interpolate", _images, _interpolate, invalid=_INVALID),
    Row(
        "interpolate_backward",
        _gradients,
        gradient(_interpolate, "x"),
        invalid=[*_INVALID, bad("f32[2,3,8,7]", output_grad=zeros(2, 3, 8, 7))],
    ),
]
