"""The named sizes of a compiled graph, and their numbers in one call."""

import functools
from typing import Any

import torch
from torch.fx import Node

from ir.dim import MAX_SIZE, Dim
from router.importers.rules import Refusal
from router.importers.torch.compiling.nodes import SYMBOLIC, value_of
from router.importers.torch.symbols import expression_of, size_of


class NamedSizes:
    """Gives a name to each of PyTorch's symbols, and to each expression of them that ours cannot say.

    Attributes:
        symbols: Our size for each of those.
        sources: For each ``Dim``, the expression whose value it has, or 0 if that is negative.
        readings: For a node, the symbols that are first seen in its result, each with its place in ``numbers_in``.
    """

    def __init__(self) -> None:
        self.symbols: dict[Any, int] = {}
        self.sources: list[tuple[Dim, Any]] = []
        self.readings: dict[Node, list[tuple[Any, int]]] = {}
        self._read: set[Any] = set()

    def read_from(self, node: Node) -> None:
        """Notes the new symbols of a node whose value PyTorch will have."""
        for place, number in enumerate(numbers_in(value_of(node))):
            symbol = expression_of(number) if isinstance(number, torch.SymInt) else None
            if symbol is not None and symbol.is_Symbol and symbol not in self._read:
                self._read.add(symbol)
                self.readings.setdefault(node, []).append((symbol, place))

    def name(self, value: Any) -> None:
        """Makes sure that we can say a traced value's sizes, if they follow from the symbols that have been read."""
        if isinstance(value, list | tuple):
            for part in value:
                self.name(part)
        for size in value.shape if isinstance(value, torch.Tensor) else [value]:
            if isinstance(size, torch.SymInt) and (expression := expression_of(size)).free_symbols <= self._read:
                for symbol in sorted(expression.free_symbols - self.symbols.keys(), key=str):
                    self._add(symbol, size, is_size=symbol is expression and size is not value)
                try:
                    size_of(size, self.symbols)
                except Refusal:
                    self._add(expression, size, is_size=size is not value)

    def _add(self, expression: Any, size: Any, *, is_size: bool) -> None:
        """A number that may be negative is the difference of two names."""
        limits = size.node.shape_env.bound_sympy(expression)
        name = str(expression) if expression.is_Symbol else f"size{len(self.sources)}"
        high = int(limits.upper) if limits.upper.is_Integer and 0 < limits.upper < MAX_SIZE else None
        self.sources.append((dim := Dim(name, int(max(limits.lower, 0)), high), expression))
        self.symbols[expression] = dim
        if limits.lower < 0 and not is_size:
            self.sources.append((negative := Dim(f"minus_{name}", 0), -expression))
            self.symbols[expression] -= negative


def numbers_in(value: Any) -> tuple[Any, ...]:
    """The numbers in a value that PyTorch may have made symbols of."""
    if isinstance(value, torch.Tensor):
        return (*value.shape, *value.stride(), value.storage_offset()) if value.layout is torch.strided else ()
    return (value,)


def evaluated(number: Any, sizes: dict[Any, int]) -> Any:
    """A symbolic number, or an expression, at these values of the symbols."""
    expression = expression_of(number) if isinstance(number, SYMBOLIC) else number
    found = sizes[expression] if expression in sizes else _evaluated(expression, tuple(sizes.items()))
    return {torch.SymFloat: float, torch.SymBool: bool}.get(type(number), int)(found)


@functools.lru_cache(1024)
def _evaluated(expression: Any, sizes: tuple[tuple[Any, int], ...]) -> Any:
    return expression.xreplace(dict(sizes))
