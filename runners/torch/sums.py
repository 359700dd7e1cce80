"""Long sums in f32, which PyTorch's kernels would add a term at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from runners.sums import LONG_PRODUCT


def in_f64(x: Tensor) -> Tensor:
    """``x``, as f64 if it is f32 and its device has that."""
    return x.double() if x.dtype is torch.float32 and not x.is_mps else x


def in_halves(
    function: Callable[[Tensor, Tensor], Tensor], lhs: Tensor, rhs: Tensor, axes: tuple[int, int] | None, terms: int
) -> Tensor:
    """``function(lhs, rhs)``, whose sums have this many ``terms``.

    Args:
        axes: An axis of each operand along which the sums can be split. Where they cannot, they are done in f64.
    """
    if terms <= LONG_PRODUCT or lhs.dtype is not torch.float32:
        return function(lhs, rhs)
    if axes is None or (size := lhs.shape[axes[0]]) == 1:
        return function(in_f64(lhs), in_f64(rhs)).float()
    halves = zip(lhs.chunk(2, axes[0]), rhs.chunk(2, axes[1]), strict=True)
    first, second = (in_halves(function, *half, axes, terms // size * half[0].shape[axes[0]]) for half in halves)
    return first.add_(second)


def product(lhs: Tensor, rhs: Tensor) -> Tensor:
    """``lhs @ rhs``."""
    return in_halves(torch.matmul, lhs, rhs, (-1, max(rhs.ndim - 2, 0)), lhs.shape[-1])
