"""Ops on bits."""

import operator
from collections.abc import Callable
from typing import Any

from router.importers.torch.table import RULES, Call, wrapped


def _promoted(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_bits(call: Call, *values: Any) -> Any:
        return function(*(wrapped(value, call.dtype) for value in values))

    return on_bits


_OPERATORS: dict[str, Callable[..., Any]] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "__lshift__": operator.lshift,
    "__rshift__": operator.rshift,
}
RULES.update({name: _promoted(function) for name, function in _OPERATORS.items()})
