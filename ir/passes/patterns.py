"""Patterns of ops, which are written as the formulas that they match: ``x * Op(SigmoidOpIr, x)``.

The operands of ``+`` and ``*`` match in either order, and ``a | b`` matches what either does. A number matches a scalar
or a constant of one element, if the two are equal in the ops' dtype.
"""

import abc
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir import ops
from ir.builder import Builder
from ir.dim import same
from ir.dtype import DType
from ir.op import OpIr
from ir.ops.elementwise import Binary, Operand
from ir.passes.dataflow import Dataflow
from ir.tensor import Scalar, TensorIr

PatternLike: TypeAlias = "Pattern | float"
Kinds: TypeAlias = frozenset[type[OpIr]]


@attrs.frozen
class Match:
    """The ops that a pattern has matched so far, and the tensors and numbers that its names stand for."""

    flow: Dataflow
    dtype: DType
    names: dict[str, Any] = attrs.field(factory=dict)
    ops: tuple[OpIr, ...] = ()

    def __getitem__(self, name: str) -> Any:
        """None for a name in an alternative that was not taken."""
        return self.names.get(name)

    def naming(self, name: str, value: object) -> Iterator["Match"]:
        """A name stands for the same thing wherever it appears."""
        if name not in self.names:
            yield Match(self.flow, self.dtype, self.names | {name: value}, self.ops)
        elif same(self.names[name], value):
            yield self

    def number(self, operand: Operand) -> float | None:
        if isinstance(operand, Scalar):
            return self.rounded(operand.value) if isinstance(operand.value, int | float) else None
        array = self.flow.constant(operand) if same(operand.size, 1) else None
        return None if array is None else float(array.item())

    def rounded(self, number: float) -> float:
        with np.errstate(over="ignore"):
            return float(self.dtype.numpy.type(number))


def _binary(kind: type[OpIr]) -> tuple[Callable[["Pattern", PatternLike], "Op"], ...]:
    return lambda lhs, rhs: Op(kind, lhs, rhs), lambda rhs, lhs: Op(kind, lhs, rhs)


class Pattern(abc.ABC):
    kinds: Kinds = frozenset()
    """The classes that its last op may have."""

    @abc.abstractmethod
    def matches(self, operand: Operand, match: Match) -> Iterator[Match]:
        """Each way to extend ``match`` so that the pattern gives ``operand``."""

    def __or__(self, other: "Pattern") -> "Pattern":
        return _Either(self, other)

    __add__, __radd__ = _binary(ops.AddOpIr)
    __sub__, __rsub__ = _binary(ops.SubOpIr)
    __mul__, __rmul__ = _binary(ops.MulOpIr)
    __truediv__, __rtruediv__ = _binary(ops.DivOpIr)
    __pow__, __rpow__ = _binary(ops.PowOpIr)
    __matmul__, __rmatmul__ = _binary(ops.MatmulOpIr)


class Tensor(Pattern):
    """Any tensor, or one that ``pattern`` gives."""

    def __init__(self, name: str, pattern: Pattern | None = None) -> None:
        self._name, self._pattern = name, pattern

    def matches(self, operand: Operand, match: Match) -> Iterator[Match]:
        if isinstance(operand, TensorIr):
            for named in match.naming(self._name, operand):
                yield from self._pattern.matches(operand, named) if self._pattern and named is not match else [named]


class Number(Pattern):
    """Any number from ``low`` to ``high``."""

    def __init__(self, name: str | None, low: float, high: float) -> None:
        self._name, self._low, self._high = name, low, high

    def matches(self, operand: Operand, match: Match) -> Iterator[Match]:
        number = match.number(operand)
        if number is not None and match.rounded(self._low) <= number <= match.rounded(self._high):
            yield from match.naming(self._name, number) if self._name else [match]


class Op(Pattern):
    """An op of this class, or of one of these, on these operands, for which ``when`` holds."""

    def __init__(
        self, kind: type[OpIr] | Kinds, *operands: PatternLike, when: Callable[[Any], bool] | None = None
    ) -> None:
        patterns = [one if isinstance(one, Pattern) else Number(None, one, one) for one in operands]
        self._orders = [patterns, patterns[::-1]] if kind in (ops.AddOpIr, ops.MulOpIr) else [patterns]
        self.kinds, self._when = kind if isinstance(kind, frozenset) else frozenset({kind}), when

    def matches(self, operand: Operand, match: Match) -> Iterator[Match]:
        op = match.flow.maker(operand)
        if op and type(op) in self.kinds and (self._when is None or self._when(op)):
            match = Match(match.flow, match.dtype, match.names, (*match.ops, op))
            for patterns in self._orders:
                yield from _each(patterns, _operands(op), match)


class _Either(Pattern):
    def __init__(self, first: Pattern, second: Pattern) -> None:
        self._first, self._second = first, second
        self.kinds = first.kinds | second.kinds if first.kinds and second.kinds else frozenset()

    def matches(self, operand: Operand, match: Match) -> Iterator[Match]:
        if not self.kinds or type(match.flow.maker(operand)) in self.kinds:
            yield from self._first.matches(operand, match)
            yield from self._second.matches(operand, match)


def product(first: PatternLike, *others: PatternLike) -> Any:
    """The product of the factors, in any order and grouping."""
    splits = [
        Op(ops.MulOpIr, product(first, *itertools.compress(others, flags)), product(*rest))
        for flags in itertools.product((False, True), repeat=len(others))
        if (rest := [other for other, flag in zip(others, flags, strict=True) if not flag])
    ]
    return functools.reduce(operator.or_, splits) if splits else first


@attrs.frozen
class Spelling:
    """The ways to write one op as several.

    Attributes:
        core: A part of ``whole`` that ends in an uncommon op. The search starts there, and so passes over most ops.
        build: Adds the ops that replace a match and gives their result, or None to leave it.
        in_half: Whether to do so in half precision too, where the steps each round and the op rounds once.
    """

    core: Pattern
    whole: Pattern
    build: Callable[[Builder, Match], TensorIr | None]
    in_half: bool = False


def _each(patterns: Sequence[Pattern], operands: Sequence[Operand], match: Match) -> Iterator[Match]:
    for found in patterns[0].matches(operands[0], match):
        yield from _each(patterns[1:], operands[1:], found) if len(patterns) > 1 else [found]


def _operands(op: OpIr) -> Sequence[Operand]:
    """Its inputs, with the scalars among them."""
    if isinstance(op, ops.WhereOpIr):
        return op.condition, op.lhs, op.rhs
    return (op.lhs, op.rhs) if isinstance(op, Binary) else op.inputs
