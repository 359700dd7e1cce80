"""Tells which ops differ only in their handles, as those of a model's layers do. Work on one serves them all."""

from collections.abc import Hashable, Iterable
from typing import Any

from ir.op import OpIr, schema_of
from ir.rules import is_built_in
from ir.tensor import TensorIr


def form_of(ops: Iterable[OpIr]) -> Hashable:
    """The same for ops with the same options, shapes and dtypes, which read each other's results in the same way."""
    numbers: dict[int, int] = {}

    def plain(value: Any) -> Hashable:
        kind = type(value)
        if kind is TensorIr:
            return numbers.setdefault(value.id, len(numbers)), value.shape, value.dtype
        if kind is tuple:
            return tuple(map(plain, value))
        return repr(value) if kind is float else value  # ``==`` takes -0.0 for 0.0, and 1.0 for 1.

    def form(op: OpIr) -> Hashable:
        if not is_built_in(type(op)):
            return object()  # A user's op may have options that cannot be compared.
        return type(op), plain(schema_of(type(op)).values(op))

    return tuple(map(form, ops))
