"""Comparisons, and logic on bools."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ir import DType
from ir.dim import Dim, surely
from router import ops
from router.importers.rules import Refusal
from router.importers.torch.table import RULES, Call, cast, constant, dtype_of, full, rule, wrapped
from router.shorthands import reshape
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


def _bitwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def on_bits(call: Call, *values: Any) -> Any:
        if call.dtype is DType.BOOL:
            return _logical(function)(call, *values)
        x, y = (wrapped(one, call.dtype) for one in values)
        if any(isinstance(one, Tensor) and one.dtype is DType.BOOL for one in values):
            both = (x % 2) * (y % 2)
        else:
            both = _common_bits(*(one if isinstance(one, Tensor) else full((), one, call.dtype) for one in (x, y)))
        return both if function is ops.logical_and else x - both + (y if function is ops.logical_or else y - both)

    return on_bits


def _common_bits(x: Tensor, y: Tensor) -> Any:
    """``x & y`` for integers, with their bits along a new axis. A sign bit weighs as much as the lowest integer."""
    limits = np.iinfo(x.dtype.numpy)
    weights = constant(2 ** np.arange(limits.max.bit_length(), dtype=x.dtype.numpy))
    bits = (x[..., None] // weights % 2) * (y[..., None] // weights % 2)
    return cast(ops.sum(bits * weights, -1), x.dtype) + cast((x < 0) & (y < 0), x.dtype) * limits.min


_COMPARISONS = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
}
RULES.update({name: _comparison(function) for name, function in _COMPARISONS.items()})
for _name, _function in {"and": ops.logical_and, "or": ops.logical_or, "xor": ops.not_equal}.items():
    RULES[f"logical_{_name}"], RULES[f"bitwise_{_name}"] = _logical(_function), _bitwise(_function)
RULES["logical_not"] = _logical(ops.logical_not)


@rule("bitwise_not")
def _bitwise_not(call: Call, x: Tensor) -> Tensor:
    return ops.logical_not(x) if x.dtype is DType.BOOL else ops.sub(cast(-1, x.dtype), x)


@rule("isnan isinf")
def _is_special(call: Call, x: Tensor) -> Tensor:
    test = ops.isnan if call.name.startswith("isnan") else ops.isinf
    return test(x) if x.dtype.is_float else full(x.shape, False, DType.BOOL)


@rule("where.self")
def _where(call: Call, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(cast(condition, DType.BOOL), cast(x, call.dtype), cast(y, call.dtype))


@rule("isin.Tensor_Tensor")
def _isin(call: Call, x: Tensor, candidates: Tensor, _: bool, invert: bool) -> Tensor:
    if surely(x.size * candidates.size > _MOST_PAIRS):
        raise Refusal("it is imported by comparing every pair of elements, and there are too many")
    pairs = _comparison(ops.equal)(call, reshape(x, (*x.shape, 1)), reshape(candidates, (candidates.size,)))
    return ops.logical_not(ops.any(pairs, -1)) if invert else ops.any(pairs, -1)
