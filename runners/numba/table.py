"""The ops that have compiled kernels, besides the elementwise ones."""

import functools
from collections.abc import Callable, Container
from typing import Any, TypeVar

import attrs

from ir import OpIr
from runners.numba.compiler.views import View

L = TypeVar("L", bound=Callable[..., View | tuple[View | None, ...]])


@attrs.frozen
class Lowering:
    """A function that adds an op's jobs to a builder, and what it promises.

    Attributes:
        function: Takes a builder, the op and views of its inputs, of which none is empty. It returns views of new
            results. If it raises ``NotCompilableError``, or its code calls for the fallback, NumPy does the op.
        takes_epilogue: Elementwise ops can be fused after the op. The function gets a ``Fuse``, as ``fuse``.
        in_place: The result may go over an operand of those. The code applies the epilogue once to each element, and
            does not call for the fallback.
        reads_half: It gets inputs in half precision as they are. Other lowerings get copies in f32.
        suits: Tells the ops that are worth compiling from those that NumPy does better, given the constants' handles.
    """

    function: Callable[..., View | tuple[View | None, ...]]
    takes_epilogue: bool = False
    in_place: bool = False
    reads_half: bool = False
    suits: Callable[[Any, Container[int]], bool] = lambda op, constants: True


_LOWERINGS: dict[type[OpIr], Lowering] = {}


def lowering(*op_classes: type[OpIr], **traits: Any) -> Callable[[L], L]:
    """Registers a ``Lowering`` for some ops, or for whole families."""

    def register(function: L) -> L:
        _LOWERINGS.update(dict.fromkeys(op_classes, Lowering(function, **traits)))
        return function

    return register


@functools.cache
def lowering_for(op_class: type[OpIr]) -> Lowering | None:
    return next((_LOWERINGS[base] for base in op_class.__mro__ if base in _LOWERINGS), None)
