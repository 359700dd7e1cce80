"""The ops that have compiled kernels, besides the elementwise ones."""

import functools
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from ir import OpIr
from runners.numba.compiler.views import View

Lowering: TypeAlias = Callable[..., View | tuple[View | None, ...]]
"""Takes a builder, an op and views of its inputs, adds the op's jobs to the builder, and returns views of new results.

No tensor is empty or in half precision. If it raises ``NotCompilableError``, or its code calls for the fallback when it
runs, NumPy does the op.
"""

L = TypeVar("L", bound=Lowering)

_LOWERINGS: dict[type[OpIr], Lowering] = {}
_WITH_EPILOGUE: set[Lowering] = set()
_IN_PLACE: set[Lowering] = set()


def lowering(*op_classes: type[OpIr], takes_epilogue: bool = False, in_place: bool = False) -> Callable[[L], L]:
    """Registers a lowering for some ops, or for whole families.

    With ``takes_epilogue``, elementwise ops can be fused after the op: the lowering gets a ``Fuse``, as ``fuse``.
    With ``in_place`` too, the result may go over an operand of those: the code applies the epilogue once to each
    element, and does not call for the fallback.
    """

    def register(function: L) -> L:
        _LOWERINGS.update(dict.fromkeys(op_classes, function))
        if takes_epilogue:
            _WITH_EPILOGUE.add(function)
        if in_place:
            _IN_PLACE.add(function)
        return function

    return register


@functools.cache
def lowering_for(op_class: type[OpIr]) -> Lowering | None:
    return next((_LOWERINGS[base] for base in op_class.__mro__ if base in _LOWERINGS), None)


def takes_epilogue(op_class: type[OpIr]) -> bool:
    return lowering_for(op_class) in _WITH_EPILOGUE


def works_in_place(op_class: type[OpIr]) -> bool:
    return lowering_for(op_class) in _IN_PLACE
