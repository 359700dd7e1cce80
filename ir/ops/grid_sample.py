"""Sampling an image at given positions."""

import math
from typing import Annotated, Self

import attrs

from ir.dim import surely
from ir.op import OpIr
from ir.ops import check
from ir.schema import Default, Output
from ir.tensor import NewHandle, TensorIr

FARTHEST = 2**16 + 1
"""The bound on a coordinate. It is odd, so that a reflection takes an infinite coordinate to an edge."""

TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
"""For each mode, the number of elements that a sample reads along each axis."""


@attrs.frozen
class GridSampleOpIr(OpIr):
    """Samples ``x`` at the points of ``grid``, whose coordinates run from -1 to 1 and start with the last axis."""

    x: TensorIr
    grid: TensorIr
    mode: Annotated[str, Default("bilinear")]
    padding_mode: Annotated[str, Default("zeros")]
    align_corners: Annotated[bool, Default(False)]
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, grid: TensorIr, mode: str, padding_mode: str, align_corners: bool, new: NewHandle
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x, grid=grid)
        most = 2 if check.choice(cls, "mode", mode, TAPS) == "bicubic" else 3
        if not 1 <= x.ndim - 2 <= most:
            raise cls.invalid(f"x {x} must be [batch, channels, *spatial], with 1 to {most} spatial axes for {mode}")
        batch, channels, *sizes = x.shape
        if any(surely(size == 0) for size in sizes):
            raise cls.invalid(f"x {x} has no element to sample")
        check.rank(cls, "grid", grid, x.ndim, "[batch, *spatial, coordinates]")
        check.exactly(cls, "grid", grid, dtype, (batch, *grid.shape[1:-1], len(sizes)))
        return cls(
            x,
            grid,
            str(mode),
            check.choice(cls, "padding_mode", padding_mode, ("zeros", "border", "reflection")),
            check.flag(cls, "align_corners", align_corners),
            TensorIr(new(), check.shape(cls, (batch, channels, *grid.shape[1:-1])), dtype),
        )

    @property
    def flops(self) -> int:
        return 2 * int(TAPS[self.mode] ** (self.x.ndim - 2)) * self.out.size

    def _intermediate_size(self) -> int:
        padded = math.prod(self.x.shape[:2]) * math.prod(size + 2 for size in self.x.shape[2:])
        return padded + 2 * TAPS[self.mode] * self.grid.size
