"""Sampling an image at given positions."""

from typing import Any

from router import ops
from router.gradients.transform import vjp
from router.importers.torch.table import Call, cast, rule
from router.tensor import Tensor

_MODES: Any = ("bilinear", "nearest", "bicubic")
_PADDING_MODES: Any = ("zeros", "border", "reflection")


@rule("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")
def _grid_sample(call: Call, x: Tensor, grid: Tensor, mode: int = 0, padding: int = 0, aligned: bool = True) -> Tensor:
    """The defaults are what cuDNN's op does."""
    return ops.grid_sample(x, cast(grid, x.dtype), _MODES[mode], _PADDING_MODES[padding], aligned)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(call: Call, grad: Tensor, x: Tensor, grid: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return tuple(vjp(lambda x, grid: _grid_sample(call, x, grid, *options[:3]), [x, grid], grad))
