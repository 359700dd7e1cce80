"""Comparisons, logic on bools, and masks."""

from collections.abc import Callable
from typing import Any

import torch

from ir import DType
from ir.dim import Dim, surely
from router import ops
from router.importers.rules import Refusal
from router.importers.torch.table import RULES, Call, cast, dtype_of, full, rule, wrapped
from router.shorthands import expand, reshape
from router.tensor import Tensor
from runners.torch.arrays import DTYPES

_MOST_PAIRS = 1 << 28


def _promoted_like(value: Any) -> Any:
    """A value that PyTorch's type promotion treats like this one."""
    if isinstance(value, Tensor):
        return torch.empty((1,) * value.ndim, dtype=DTYPES[value.dtype], device="meta")
    return 1 if isinstance(value, Dim) else value


def _comparison(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def compare(call: Call, *pair: Any) -> Tensor:
        x, y = map(_promoted_like, pair)
        dtype = dtype_of(torch.result_type(x, y))
        if dtype.is_half and not isinstance(pair[1], Tensor | Dim):  # PyTorch rounds the number first.
            return function(pair[0], torch.tensor(y, dtype=DTYPES[dtype]).item())
        return function(*(wrapped(one, DType.U8 if dtype is DType.BOOL else dtype) for one in pair))

    return compare


def _logical(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, *values: function(*(cast(value, DType.BOOL) for value in values))


_COMPARISONS = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
}
RULES.update({name: _comparison(function) for name, function in _COMPARISONS.items()})
RULES.update({f"logical_{name}": _logical(getattr(ops, f"logical_{name}")) for name in ("and", "or", "xor", "not")})


@rule("isnan isinf")
def _is_special(call: Call, x: Tensor) -> Tensor:
    test = ops.isnan if call.name.startswith("isnan") else ops.isinf
    return test(x) if x.dtype.is_float else full(x.shape, False, DType.BOOL)


@rule("where.self")
def _where(call: Call, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(cast(condition, DType.BOOL), cast(x, call.dtype), cast(y, call.dtype))


@rule("masked_fill")
def _masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return ops.masked_fill(expand(x, call.shape), mask, cast(value, call.dtype))


@rule("tril triu")
def _triangle(call: Call, x: Tensor, diagonal: int) -> Tensor:
    return (ops.tril if call.name.startswith("tril") else ops.triu)(x, diagonal)


@rule("one_hot")
def _one_hot(call: Call, x: Tensor, _: int) -> Tensor:
    return ops.one_hot(x, call.shape[-1])


@rule("isin.Tensor_Tensor")
def _isin(call: Call, x: Tensor, candidates: Tensor, _: bool, invert: bool) -> Tensor:
    if surely(x.size * candidates.size > _MOST_PAIRS):
        raise Refusal("it is imported by comparing every pair of elements, and there are too many")
    pairs = _comparison(ops.equal)(call, reshape(x, (*x.shape, 1)), reshape(candidates, (candidates.size,)))
    return ops.logical_not(ops.any(pairs, -1)) if invert else ops.any(pairs, -1)
