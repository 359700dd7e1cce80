"""GridSample, as a gather for each of the input elements around a sample."""

import functools
import itertools
import math

from ir import DType, InvalidOpError
from ir.dim import dims_in, maximum, possibly, surely
from router import ops
from router.importers import formulas
from router.importers.onnx.table import Node, recorder, rule
from router.importers.rules import Refusal
from router.shorthands import cast, expand, reshape
from router.tensor import Tensor


def _number(size: int, like: Tensor) -> Tensor | int:
    """A size that can take part in arithmetic with floats."""
    return recorder().full((), size, like.dtype) if dims_in(size) else size


def _positions(unit: Tensor, size: int, align_corners: int, padding_mode: str) -> Tensor:
    """Coordinates from -1 to 1, as positions along an axis."""
    low, extent = (0, size - 1) if align_corners else (-0.5, size)
    positions = (unit + 1) * (_number(extent, unit) / 2) + low
    if padding_mode == "reflection" and possibly(extent > 0):
        positions = _number(extent, unit) + low - abs((positions - low) % maximum(2 * extent, 1) - extent)
    return ops.clamp(positions, -1, size) if padding_mode == "zeros" else formulas.hardtanh(positions, 0, size - 1)


def _taps(positions: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The positions to read along one axis, and their weights."""
    if mode == "nearest":
        return [(ops.round(positions), ops.ones_like(positions))]
    below = ops.floor(positions)
    fraction = positions - below
    return [(below, 1 - fraction), (below + 1, fraction)]


@rule("GridSample")
def grid_sample(
    node: Node, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    if mode not in ("linear", "bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise Refusal(f"the mode {mode!r} with the padding {padding_mode!r} is not supported")
    if not x.dtype.is_float:
        raise Refusal(f"it is not supported for {x.dtype}")
    batch, channels, *sizes = x.shape
    if surely(grid.shape[-1] != len(sizes)):
        raise InvalidOpError(f"a grid of shape {grid.shape} does not fit {len(sizes)} spatial axes")
    count, dtype = math.prod(grid.shape[1:-1]), x.dtype.compute
    units = reshape(cast(grid, dtype), (batch, 1, count, len(sizes)))  # The last axis has its coordinate first.
    taps = [
        _taps(_positions(units[..., -1 - axis], size, align_corners, padding_mode), mode)
        for axis, size in enumerate(sizes)
    ]
    # A margin of zeros holds every element that a tap outside the input reads.
    padded = ops.pad(cast(x, dtype), [(0, 0), (0, 0), *[(1, 2)] * len(sizes)])
    flat, terms = ops.flatten(padded, 2), []
    for corner in itertools.product(*taps):
        steps = [
            (cast(tap, DType.I64) + 1) * math.prod(padded.shape[3 + axis :]) for axis, (tap, _) in enumerate(corner)
        ]
        index = expand(functools.reduce(ops.add, steps), (batch, channels, count))
        terms.append(ops.gather(flat, 2, index) * functools.reduce(ops.mul, [weight for _, weight in corner]))
    return cast(reshape(functools.reduce(ops.add, terms), (batch, channels, *grid.shape[1:-1])), x.dtype)
