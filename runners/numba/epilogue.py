"""A kernel's epilogue: elementwise steps on its results, while they are still in registers, and then the store."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.values import Value
from runners.numba.compiler.views import View
from runners.numba.formulas import FORMULAS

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

    def plus(self, term: View | None) -> "Epilogue":
        return self if term is None else self.then("add", self.latest, term)

    def viewed(self, change: Callable[..., View], *arguments: object) -> "Epilogue":
        """The same steps on ``change(view, *arguments)`` of each view, such as a slice or a transposition."""
        return Epilogue(tuple([change(view, *arguments) for view in self.views]), self.steps)


Fuse: TypeAlias = Callable[[Epilogue], Epilogue]
"""Extends an op's epilogue with the steps of the elementwise ops that are fused after it."""


def apply_epilogue(value: Value, lines: Sequence[MemRef], lanes: Lanes, steps: Steps) -> None:
    """Emits an epilogue's steps on ``value``, and the store. ``lines`` has one axis of each of its views."""
    values = [value]
    for formula, indices in steps:
        operands = [values[index] if index >= 0 else lines[-index][lanes] for index in indices]
        values.append(FORMULAS[formula](*operands))
    lines[0][lanes] = values[-1]
