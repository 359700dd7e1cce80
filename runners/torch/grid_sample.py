"""Sampling an image at given positions."""

from torch import Tensor
from torch.nn import functional

import ir
from ir.ops.grid_sample import FARTHEST
from runners.torch.table import kernel


@kernel(ir.GridSampleOpIr)
def grid_sample(op: ir.GridSampleOpIr, x: Tensor, grid: Tensor) -> Tensor:
    if not op.out.size:
        return x.new_empty(op.out.shape)
    grid = grid.nan_to_num(-FARTHEST).clamp(-FARTHEST, FARTHEST)
    if x.ndim == 3:  # A signal is an image of one row.
        x, grid = x[:, :, None], functional.pad(grid[:, None], (0, 1))
    return functional.grid_sample(x, grid, op.mode, op.padding_mode, op.align_corners).reshape(op.out.shape)
