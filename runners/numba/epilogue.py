"""A kernel's epilogue: elementwise steps on its results, while they are still in registers, and then the store."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import attrs

from runners.numba.compiler.flow import span
from runners.numba.compiler.memory import Index, Lanes, MemRef
from runners.numba.compiler.values import Value
from runners.numba.compiler.views import View
from runners.numba.formulas import FORMULAS

T = TypeVar("T")
Operand: TypeAlias = int | View
"""An array, or the number of the step that gave a value. The kernel's own result is number 0."""
Steps: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
"""Each is a formula's name and its operands: a step's number, or the negated index of a view."""


@attrs.frozen
class Epilogue:
    """``views`` have one shape. The first is written, and ``steps`` read the others."""

    views: tuple[View, ...]
    steps: Steps = ()

    @classmethod
    def into(cls, out: View) -> "Epilogue":
        return cls((out,))

    @property
    def out(self) -> View:
        return self.views[0]

    @property
    def latest(self) -> int:
        return len(self.steps)

    def then(self, formula: str, *operands: Operand) -> "Epilogue":
        views, indices = list(self.views), []
        for operand in operands:
            if isinstance(operand, View):
                view = operand.broadcast_to(self.out.shape)
                views += [view] * (view not in views[1:])
                operand = -views.index(view, 1)
            indices.append(operand)
        return Epilogue(tuple(views), (*self.steps, (formula, tuple(indices))))

    def and_then(self, formula: str, *others: Operand) -> "Epilogue":
        """With a step whose first operand is the latest result."""
        return self.then(formula, self.latest, *others)

    def plus(self, term: View | None) -> "Epilogue":
        return self if term is None else self.and_then("add", term)

    def viewed(self, change: Callable[..., View], *arguments: object) -> "Epilogue":
        """The same steps on ``change(view, *arguments)`` of each view, such as a slice or a transposition."""
        return Epilogue(tuple([change(view, *arguments) for view in self.views]), self.steps)


Fuse: TypeAlias = Callable[[Epilogue], Epilogue]
"""Extends an op's epilogue with the steps of the elementwise ops that are fused after it."""


def lines_of(
    views: Sequence[T], varies: Sequence[bool], line_at: Callable[[T, Index], MemRef], count: Value, lanes: Lanes
) -> Iterator[tuple[Value, list[MemRef | Value]]]:
    """A loop over the rows of a tile, which gives their lines. What does not vary, such as a bias, is loaded once."""
    fixed = [None if varying else line_at(view, 0)[lanes] for view, varying in zip(views, varies, strict=True)]
    for row in span(0, count):
        yield row, [line_at(view, row) if value is None else value for view, value in zip(views, fixed, strict=True)]


def apply_epilogue(value: Value, lines: Sequence[MemRef | Value], lanes: Lanes, steps: Steps) -> None:
    """Emits an epilogue's steps on ``value``, and the store.

    ``lines`` has one axis of each of its views or, for one that the caller has loaded ahead of a loop, those lanes.
    """
    (out, *_), values = lines, [value]
    for formula, indices in steps:
        operands = [values[index] if index >= 0 else lines[-index] for index in indices]
        values.append(FORMULAS[formula](*[x[lanes] if isinstance(x, MemRef) else x for x in operands]))
    assert isinstance(out, MemRef)
    out[lanes] = values[-1]
