"""Reductions over one axis, several, or with ``dim=None`` all."""

import math

import ir
from ir import dim as sizes
from ir.ops import check
from ir.ops.reduction import reduced
from ir.options import Sizes
from router import shorthands
from router.composite import Composite
from router.emit import emit
from router.ops.logic import where
from router.ops.sorting import Ranked
from router.tensor import Tensor, TensorLike, own_handle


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


def std(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False, correction: float = 0) -> Tensor:
    """The square root of ``var``, with the same default ``correction``. Where it is 0, so is its gradient."""
    call = Composite("std")
    x, dim = _reducible(call, x, dim, keepdim)
    correction = check.real(call, "correction", correction)
    variance = var(shorthands.wide(x), dim, keepdim=keepdim, correction=correction)
    is_zero = variance == 0
    return shorthands.cast(where(is_zero, 0, where(is_zero, 1, variance).sqrt()), x.dtype)


def logsumexp(x: TensorLike, dim: Sizes | None = None, *, keepdim: bool = False) -> Tensor:
    """``log(sum(exp(x)))``, without its overflow; minus infinity for no elements."""
    x, dim = _reducible(Composite("logsumexp"), x, dim, keepdim)
    wide = shorthands.wide(x)
    missing = tuple((0, sizes.maximum(1 - size, 0) if axis in dim else 0) for axis, size in enumerate(x.shape))
    if not sizes.same(missing, ((0, 0),) * x.ndim):  # The largest of no elements is an error.
        wide = wide.pad(missing, value=-math.inf)
    top = max(wide.stop_gradient(), dim, keepdim=True)
    top = where(top.isinf(), 0, top)
    total = sum((wide - top).exp(), dim, keepdim=keepdim).log()
    return shorthands.cast(total + shorthands.reshape(top, total.shape), x.dtype)


def _reducible(call: Composite, x: TensorLike, dim: Sizes | None, keepdim: bool) -> tuple[Tensor, tuple[int, ...]]:
    (x,) = call.alike(check.FLOATS, x=x)
    return x, reduced(call, own_handle(x), dim, keepdim)[0]


def cumsum(x: TensorLike, dim: int) -> Tensor:
    """The cumulative sum along ``dim``; i64 for integers and bools."""
    return emit(ir.CumsumOpIr, (x,), dim)[0]


def topk(x: TensorLike, k: int, dim: int = -1, largest: bool = True) -> Ranked:
    """The ``k`` largest or smallest values, in order, and their positions. A tie goes to the first."""
    return Ranked(*emit(ir.TopkOpIr, (x,), k, dim, largest))
