"""Sampling an image at given positions."""

from typing import Any

from router import ops
from router.importers.onnx.table import Node, rule
from router.importers.rules import Refusal
from router.shorthands import cast
from router.tensor import Tensor

_MODES: dict[str, Any] = {"linear": "bilinear", "cubic": "bicubic"}  # Before opset 20 they had our names.


@rule("GridSample")
def grid_sample(
    node: Node, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: Any = "zeros"
) -> Tensor:
    if not x.dtype.is_float:
        raise Refusal(f"it is not supported for {x.dtype}")
    dtype = x.dtype if grid.dtype is x.dtype else x.dtype.compute
    options = _MODES.get(mode, mode), padding_mode, bool(align_corners)
    return cast(ops.grid_sample(cast(x, dtype), cast(grid, dtype), *options), x.dtype)
