"""Pools over ``[batch, channels, *spatial]``, and their gradients."""

from typing import NamedTuple

import ir
from ir.dtype import DTypeLike
from ir.op import OP_CLASSES
from ir.options import Padding, Sizes
from router.emit import emit
from router.ranks import in_dimensions
from router.tensor import Tensor, TensorLike


class MaxPoolResult(NamedTuple):
    output: Tensor
    indices: Tensor


def _max_pool(
    name: str,
    /,
    x: TensorLike,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window over ``[batch, channels, *spatial]``. NaN propagates; padding is ignored.

    ``stride`` is ``kernel_size`` by default. ``padding`` is as for a convolution and, unlike PyTorch's, may be over
    half the kernel, so long as each window has an element of ``x``.
    """
    options = ir.MaxPoolOptions(kernel_size, stride, padding, dilation, ceil_mode)
    return emit(OP_CLASSES[name], (x,), options)[0]


def _max_pool_with_indices(
    name: str,
    /,
    x: TensorLike,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    indices_dtype: DTypeLike = "i64",
) -> MaxPoolResult:
    """A max pool, and each maximum's flat index in the unpadded plane. A tie goes to the first element."""
    options = ir.MaxPoolOptions(kernel_size, stride, padding, dilation, ceil_mode)
    return MaxPoolResult(*emit(OP_CLASSES[name], (x,), options, indices_dtype))


def _max_pool_with_indices_backward(
    name: str,
    /,
    x: TensorLike,
    output_grad: TensorLike,
    indices: TensorLike,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    indices_dtype: DTypeLike | None = None,
) -> Tensor:
    """A max pool's gradient. ``indices_dtype`` is accepted, as the forward op's other options are, and ignored."""
    options = ir.MaxPoolOptions(kernel_size, stride, padding, dilation, ceil_mode)
    return emit(OP_CLASSES[name], (x, output_grad, indices), options)[0]


def _avg_pool(
    name: str,
    /,
    x: TensorLike,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window over ``[batch, channels, *spatial]``.

    The divisor counts padding if ``count_include_pad``, and never the overhang of ``ceil_mode``.
    """
    options = ir.AvgPoolOptions(kernel_size, stride, padding, count_include_pad, ceil_mode)
    return emit(OP_CLASSES[name], (x,), options)[0]


def _avg_pool_backward(
    name: str,
    /,
    x: TensorLike,
    output_grad: TensorLike,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """An average pool's gradient, given the forward op's options."""
    options = ir.AvgPoolOptions(kernel_size, stride, padding, count_include_pad, ceil_mode)
    return emit(OP_CLASSES[name], (x, output_grad), options)[0]


def _adaptive_avg_pool(name: str, /, x: TensorLike, output_size: Sizes) -> Tensor:
    """Averages ``[batch, channels, *spatial]`` over windows that reduce its spatial axes to ``output_size``."""
    return emit(OP_CLASSES[name], (x,), output_size)[0]


def _adaptive_avg_pool_backward(name: str, /, x: TensorLike, output_grad: TensorLike) -> Tensor:
    """An adaptive average pool's gradient."""
    return emit(OP_CLASSES[name], (x, output_grad))[0]


max_pool1d, max_pool2d = in_dimensions(_max_pool, "max_pool{}d", 1, 2)
max_pool1d_with_indices, max_pool2d_with_indices = in_dimensions(
    _max_pool_with_indices, "max_pool{}d_with_indices", 1, 2
)
max_pool1d_with_indices_backward, max_pool2d_with_indices_backward = in_dimensions(
    _max_pool_with_indices_backward, "max_pool{}d_with_indices_backward", 1, 2
)
avg_pool1d, avg_pool2d = in_dimensions(_avg_pool, "avg_pool{}d", 1, 2)
avg_pool1d_backward, avg_pool2d_backward = in_dimensions(_avg_pool_backward, "avg_pool{}d_backward", 1, 2)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = in_dimensions(
    _adaptive_avg_pool, "adaptive_avg_pool{}d", 1, 2, 3
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = in_dimensions(
    _adaptive_avg_pool_backward, "adaptive_avg_pool{}d_backward", 1, 2, 3
)
