"""Resampling an image."""

import ir
from ir.options import Sizes
from router.emit import emit
from router.tensor import Tensor, TensorLike


def interpolate(x: TensorLike, output_size: Sizes, *, mode: str = "nearest", align_corners: bool = False) -> Tensor:
    """Resamples ``[batch, channels, height, width]``, without antialiasing.

    ``mode`` is nearest, nearest_exact, bilinear, bicubic or lanczos3. The nearest modes ignore ``align_corners``, and
    choose their elements in integer arithmetic, so **at some sizes not the elements that PyTorch chooses**.
    """
    return emit(ir.InterpolateOpIr, (x,), output_size, ir.InterpolateOptions(mode, align_corners))[0]


def interpolate_backward(
    x: TensorLike, output_grad: TensorLike, output_size: Sizes, *, mode: str = "nearest", align_corners: bool = False
) -> Tensor:
    """The gradient of ``interpolate``, given its options."""
    options = ir.InterpolateOptions(mode, align_corners)
    return emit(ir.InterpolateBackwardOpIr, (x, output_grad), output_size, options)[0]
