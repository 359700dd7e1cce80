"""The ops that have compiled kernels, besides the elementwise ones."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from ir import OpIr
from runners.numba.compiler.views import View

Stager: TypeAlias = Callable[..., View | tuple[View | None, ...]]
"""Takes a stage, an op and views of its inputs, puts the op's jobs on the stage, and gives views of new results.

No tensor is empty or in half precision. A stager with a parameter ``tail`` lets elementwise ops be fused after its op.
It may raise ``UnfitError``, and its kernels may give up: NumPy then does the op.
"""

S = TypeVar("S", bound=Stager)

_STAGERS: dict[type[OpIr], Stager] = {}


def stager(*op_classes: type[OpIr]) -> Callable[[S], S]:
    """Registers a stager for some ops, or for whole families."""

    def register(function: S) -> S:
        _STAGERS.update(dict.fromkeys(op_classes, function))
        return function

    return register


@functools.cache
def stager_for(op_class: type[OpIr]) -> Stager | None:
    return next((_STAGERS[base] for base in op_class.__mro__ if base in _STAGERS), None)


@functools.cache
def takes_tail(op_class: type[OpIr]) -> bool:
    function = stager_for(op_class)
    return function is not None and "tail" in inspect.signature(function).parameters
