"""Reductions and cumulative sums."""

import math
from collections.abc import Callable
from typing import Any

from ir import DType
from ir.dim import Dim, possibly, same
from router import ops
from router.gradients.variants import FIRST, variant
from router.importers import formulas
from router.importers.rules import Refusal
from router.importers.torch.table import RULES, Call, along_an_axis, arange, cast, full, rule
from router.shorthands import reshape, wide
from router.tensor import Tensor


def _reduce(function: Callable[..., Tensor], call: Call, x: Tensor, dim: Any, **options: Any) -> Tensor:
    """An empty list of axes means all of them, and a 0-d tensor accepts any axis."""
    dim = dim if x.shape and (type(dim) is int or (isinstance(dim, list) and dim)) else None
    keepdim = len(call.shape) == x.ndim
    return reshape(function(x, dim, keepdim=keepdim, **options), call.shape)


def _in_result_dtype(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, x, dim=None, *_: _reduce(function, call, cast(x, call.dtype), dim)


def _truth(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, x, dim=None, *_: _reduce(function, call, cast(x, DType.BOOL), dim)


def _ordered(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, x, dim=None, *_: _reduce(function, call, _numbers(x), dim)


def _with_indices(values: Callable[..., Tensor], indices: Callable[..., Tensor]) -> Callable[..., Any]:
    def both(*arguments: Any) -> tuple[Tensor, Tensor]:
        with variant(FIRST):
            extremes = _ordered(values)(*arguments)
        return extremes, _ordered(indices)(*arguments)

    return both


def _numbers(x: Tensor) -> Tensor:
    return ops.cast(x, DType.U8) if x.dtype is DType.BOOL else x


RULES.update(
    {
        "sum": _in_result_dtype(ops.sum),
        "prod": _in_result_dtype(ops.prod),
        "mean": _in_result_dtype(ops.mean),
        "any": _truth(ops.any),
        "all": _truth(ops.all),
        "amax": _ordered(ops.max),
        "amin": _ordered(ops.min),
        "max.default": _ordered(ops.max),
        "min.default": _ordered(ops.min),
        "argmax": _ordered(ops.argmax),
        "argmin": _ordered(ops.argmin),
        "max.dim": _with_indices(ops.max, ops.argmax),
        "min.dim": _with_indices(ops.min, ops.argmin),
    }
)


@rule("var.correction")
def _var(call: Call, x: Tensor, dim: Any, correction: float | None, *_: Any) -> Tensor:
    return _reduce(ops.var, call, x, dim, correction=1 if correction is None else correction)


@rule("std.correction")
def _std(call: Call, x: Tensor, dim: Any, correction: float | None, *_: Any) -> Tensor:
    return _reduce(ops.std, call, x, dim, correction=1 if correction is None else correction)


@rule("logsumexp")
def _logsumexp(call: Call, x: Tensor, dim: Any, *_: Any) -> Tensor:
    return _reduce(ops.logsumexp, call, cast(x, call.dtype), dim)


@rule("var_mean.correction std_mean.correction")
def _with_mean(call: Call, x: Tensor, dim: Any, correction: float | None, *_: Any) -> tuple[Tensor, Tensor]:
    spread = _var if call.name.startswith("var") else _std
    return spread(call, x, dim, correction), _reduce(ops.mean, call, x, dim)


@rule("linalg_vector_norm")
def _vector_norm(call: Call, x: Tensor, order: float, dim: Any, *_: Any) -> Tensor:
    return _reduce(norm, call, cast(x, call.dtype.compute), dim, order=order)


def norm(x: Tensor, dim: Any, *, order: float, keepdim: bool) -> Tensor:
    if order == 0:
        return cast(ops.sum(ops.not_equal(x, 0), dim, keepdim=keepdim), x.dtype)  # type: ignore[no-any-return]
    if abs(order) == math.inf:
        return (ops.max if order > 0 else ops.min)(ops.abs(x), dim, keepdim=keepdim)
    return formulas.norm(x, order, lambda terms: ops.sum(terms, dim, keepdim=keepdim))


@rule("_pdist_forward")
def _pdist(call: Call, x: Tensor, order: float) -> Tensor:
    """Each row against the later ones. The pairs of row ``i`` start at ``starts[i]``."""
    rows, pairs = arange(x.shape[0]), arange(call.shape[0])
    starts = rows * (2 * x.shape[0] - 1 - rows) // 2
    marks = ops.scatter_add(full((call.shape[0] + 1,), 0, DType.I64), 0, starts, 1)
    first = ops.cumsum(marks, 0)[:-1] - 1
    second = pairs - ops.index_select(starts, 0, first) + first + 1
    return _vector_norm(call, ops.index_select(wide(x), 0, first) - ops.index_select(wide(x), 0, second), order, -1)


@rule("histc")
def _histc(call: Call, x: Tensor, bins: int, least: float, most: float) -> Tensor:
    """Equal bounds stand for the data's own. What lies outside them goes to a spare bin."""
    x = reshape(wide(x) if x.dtype.is_float else cast(x, DType.F64), (x.size,))
    low, high = full((), least, x.dtype), full((), most, x.dtype)
    if least == most and not same(x.size, 0):
        low, high = ops.min(x), ops.max(x)
    margin = cast(ops.equal(low, high), x.dtype)
    low, high = low - margin, high + margin
    places = ops.where((x >= low) & (x <= high), ops.minimum((x - low) * bins / (high - low), bins - 1), bins)
    return ops.scatter_add(full((bins + 1,), 0, DType.I64), 0, cast(places, DType.I64), 1)[:-1]


@rule("logcumsumexp")
@along_an_axis
def _logcumsumexp(call: Call, x: Tensor, dim: int) -> Tensor:
    """Each step doubles the number of terms in every element."""
    x, shape, reach = wide(x), x.shape, 1
    if isinstance(size := shape[dim], Dim) and size.max is None:
        raise Refusal(f"its number of steps depends on the size {size}; give that Dim a max")
    while possibly(reach < size):
        sums = ops.logsumexp(ops.stack([ops.slice(x, dim, reach), ops.slice(x, dim, 0, -reach)]), 0)
        x, reach = reshape(ops.concat([ops.slice(x, dim, 0, reach), sums], dim), shape), 2 * reach
    return x


@rule("cumsum")
def _cumsum(call: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    return ops.cumsum(cast(x, call.dtype), dim) if x.shape else x


@rule("_cdist_forward")
def _cdist(call: Call, x: Tensor, y: Tensor, order: float, *_: Any) -> Tensor:
    return _vector_norm(call, ops.unsqueeze(wide(x), -2) - ops.unsqueeze(wide(y), -3), order, -1)
