"""Comparisons, and logic on bools."""

from collections.abc import Callable
from typing import Any

import torch

from ir import DType
from router import ops
from router.importers.rules import Refusal
from router.importers.torch.table import RULES, Call, cast, dtype_of, full, rule, wrapped
from router.tensor import Tensor
from runners.torch.arrays import DTYPES


def _comparison(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def compare(call: Call, *pair: Any) -> Tensor:
        x, y = (
            torch.empty(one.shape, dtype=DTYPES[one.dtype], device="meta") if isinstance(one, Tensor) else one
            for one in pair
        )
        dtype = dtype_of(torch.result_type(x, y))
        if dtype.is_half and not isinstance(pair[1], Tensor):  # PyTorch rounds the number first.
            return function(pair[0], torch.tensor(y, dtype=DTYPES[dtype]).item())
        return function(*(wrapped(one, DType.U8 if dtype is DType.BOOL else dtype) for one in pair))

    return compare


def _logical(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, *values: function(*(cast(value, DType.BOOL) for value in values))


def _bitwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def on_bools(call: Call, *values: Any) -> Tensor:
        if call.dtype is not DType.BOOL:
            raise Refusal("bitwise ops are imported for bools alone")
        return _logical(function)(call, *values)

    return on_bools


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
