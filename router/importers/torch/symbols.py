"""PyTorch's symbolic sizes as ours. Its expressions are SymPy's, and are read by the names of their classes."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch

from ir.dim import RELATIONS, ceil_div, maximum, minimum, possibly, surely
from router.importers.rules import Refusal

Symbols: TypeAlias = dict[Any, int]
"""Our size for each of PyTorch's symbols, and perhaps for whole expressions of them."""

DATA_DEPENDENT = "its result's size, or a Python number, depends on the data"

_OPERATIONS: dict[str, Callable[..., int]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    **dict.fromkeys(["Pow", "PowByNatural"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    "Min": minimum,
    "Max": maximum,
    "Abs": abs,
    "Identity": operator.pos,
}
_ROUNDINGS = {"FloorToInt": operator.floordiv, "TruncToInt": operator.floordiv, "CeilToInt": ceil_div}
_MOST_EXACT = 1 << 10  # A float with a larger denominator may round when it is multiplied by a size.


def expression_of(size: Any) -> Any:
    return size.node.expr


def hint(size: Any) -> int:
    """The size's value in the trace. One that depends on data is taken for 2."""
    if isinstance(size, int):
        return size
    expression = expression_of(size)
    return size.node.hint or int(expression.xreplace(dict.fromkeys(expression.free_symbols, 2)))


def symbols_of(theirs: Iterable[Any], ours: Iterable[int]) -> Symbols:
    """Pairs those of PyTorch's sizes that are plain symbols with ours."""
    pairs = [(expression_of(a), b) for a, b in zip(theirs, ours, strict=True) if isinstance(a, torch.SymInt)]
    return {symbol: size for symbol, size in pairs if symbol.is_Symbol}


def size_of(size: int | torch.SymInt, symbols: Symbols) -> int:
    return _integer(expression_of(size), symbols) if isinstance(size, torch.SymInt) else size


def comparisons_in(guard: Any, symbols: Symbols) -> list[Any]:
    """Comparisons that together imply the guard. Of alternatives, it takes one that holds for these numbers."""
    kind = type(guard).__name__
    if kind == "And":
        return [one for part in guard.args for one in comparisons_in(part, symbols)]
    if kind == "Or":
        alternatives = [comparisons_in(part, symbols) for part in guard.args]
        return next(parts for parts in alternatives if all(compared(one, symbols) for one in parts))
    return [] if kind == "BooleanTrue" else [guard]


def compared(comparison: Any, symbols: Symbols) -> bool:
    """One of PyTorch's comparisons for our sizes. With named ones it may be a ``Condition``."""
    if not comparison.is_Relational:
        raise Refusal(f"the condition {comparison} is not imported")
    (a, b), (c, d) = (_ratio(side, symbols) for side in comparison.args)
    return RELATIONS[comparison.rel_op](a * d, c * b)  # type: ignore[no-any-return]


def _integer(expression: Any, symbols: Symbols) -> int:
    kind = type(expression).__name__
    if expression.is_Integer:
        return int(expression)
    if expression in symbols:
        return symbols[expression]
    if expression.is_Symbol:
        raise Refusal(DATA_DEPENDENT)
    if kind in _OPERATIONS:
        return _OPERATIONS[kind](*(_integer(operand, symbols) for operand in expression.args))
    if kind in _ROUNDINGS:
        numerator, denominator = _ratio(expression.args[0], symbols)
        if kind == "TruncToInt" and possibly(numerator < 0):
            return maximum(numerator, 0) // denominator - maximum(-numerator, 0) // denominator
        return _ROUNDINGS[kind](numerator, denominator)  # type: ignore[no-any-return]
    raise _inexact(expression, symbols)


def _ratio(expression: Any, symbols: Symbols) -> tuple[int, int]:
    """A number as a numerator and a positive denominator. One division is allowed: it never rounds past an integer."""
    if type(expression).__name__ not in ("IntTrueDiv", "FloatTrueDiv"):
        return _exact(expression, symbols)
    (a, b), (c, d) = (_exact(operand, symbols) for operand in expression.args)
    if surely(c < 0):
        a, c = -a, -c
    if possibly(c <= 0):
        raise _inexact(expression, symbols)
    return a * d, b * c


def _exact(expression: Any, symbols: Symbols) -> tuple[int, int]:
    """The same for a number that floats compute without rounding, so the denominator is a power of two."""
    kind = type(expression).__name__
    if expression.is_integer:
        return _integer(expression, symbols), 1
    if kind == "ToFloat":
        return _exact(expression.args[0], symbols)
    if kind in ("IntTrueDiv", "FloatTrueDiv"):
        numerator, denominator = _ratio(expression, symbols)
        if type(denominator) is int and denominator.bit_count() == 1:
            return numerator, denominator
    elif expression.is_Number and expression.is_finite:
        numerator, denominator = float(expression).as_integer_ratio()
        if denominator <= _MOST_EXACT:
            return numerator, denominator
    elif kind in ("Add", "Mul"):
        parts = [_exact(operand, symbols) for operand in expression.args]
        common = math.prod(denominator for _, denominator in parts)
        return sum(a * (common // b) for a, b in parts) if kind == "Add" else math.prod(a for a, _ in parts), common
    raise _inexact(expression, symbols)


def _inexact(expression: Any, symbols: Symbols) -> Refusal:
    if not expression.free_symbols <= symbols.keys():
        return Refusal(DATA_DEPENDENT)
    return Refusal("a size is computed from named sizes with floats that round; use whole numbers and //")
