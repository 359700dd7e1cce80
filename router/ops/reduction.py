"""Reductions over one axis, several, or with ``dim=None`` all."""

from typing import NamedTuple

import ir
from ir.options import Sizes
from router.emit import emit
from router.tensor import Tensor, TensorLike


class Topk(NamedTuple):
    values: Tensor
    indices: Tensor


def sum(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """The sum; i64 for integers and bools."""
    return emit(ir.SumOpIr, (x,), dim, keepdim)[0]


def mean(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """The mean."""
    return emit(ir.MeanOpIr, (x,), dim, keepdim)[0]


def prod(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """The product; i64 for integers and bools."""
    return emit(ir.ProdOpIr, (x,), dim, keepdim)[0]


def max(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """The largest value; NaN propagates. Unlike PyTorch's, it returns no indices."""
    return emit(ir.MaxOpIr, (x,), dim, keepdim)[0]


def min(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """The smallest value; NaN propagates. Unlike PyTorch's, it returns no indices."""
    return emit(ir.MinOpIr, (x,), dim, keepdim)[0]


def argmax(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """The first position of the largest value or of a NaN, flat over the reduced axes."""
    return emit(ir.ArgmaxOpIr, (x,), dim, keepdim)[0]


def argmin(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """The first position of the smallest value or of a NaN, flat over the reduced axes."""
    return emit(ir.ArgminOpIr, (x,), dim, keepdim)[0]


def any(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return emit(ir.AnyOpIr, (x,), dim, keepdim)[0]


def all(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return emit(ir.AllOpIr, (x,), dim, keepdim)[0]


def var(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False, correction: float = 0) -> Tensor:
    """The variance. ``correction`` is 0 by default, as in NumPy; in PyTorch it is 1."""
    return emit(ir.VarOpIr, (x,), dim, keepdim, correction)[0]


def cumsum(x: TensorLike, dim: int) -> Tensor:
    """The cumulative sum along ``dim``; i64 for integers and bools."""
    return emit(ir.CumsumOpIr, (x,), dim)[0]


def topk(x: TensorLike, k: int, dim: int = -1, largest: bool = True) -> Topk:
    """The ``k`` largest or smallest values, in order, and their positions. A tie goes to the first."""
    return Topk(*emit(ir.TopkOpIr, (x,), k, dim, largest))
