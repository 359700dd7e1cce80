"""Encodes a kernel's arguments as the 64-bit words of a job, and compiles its emitter for each signature."""

import contextvars
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np

from runners.numba.compiler.flow import span, when
from runners.numba.compiler.machine import Code, compiled
from runners.numba.compiler.maths import F64
from runners.numba.compiler.memory import MemRef
from runners.numba.compiler.threads import ARGUMENTS, ENTRY_PARAMETERS, words_at
from runners.numba.compiler.values import INDEX, Value
from runners.numba.compiler.views import Buffer, View

Emitter: TypeAlias = Callable[..., None]
"""Emits one task of a kernel. It takes the task's index in the grid, the arguments, and static ones by keyword.

A ``View`` arrives as ``MemRef``, an int or a float as a ``Value``, and a list or a tuple as a list.
"""

_buffers: contextvars.ContextVar[MemRef] = contextvars.ContextVar("buffers")


def fall_back_if(condition: Value) -> None:
    """Marks the program's results as invalid, so that its caller falls back. The kernels continue meanwhile."""
    with when(condition):
        words_at(_buffers.get()[0])[0] = 1


def encoded(argument: Any, words: list[int], slot_of: Callable[[Buffer], int]) -> Hashable:
    """Adds ``argument`` to ``words``, and returns its signature: all about it that the code depends on."""
    if type(argument) is View:
        strides = argument.strides
        words += slot_of(argument.buffer), argument.offset, *argument.shape, *strides
        last = strides[-1] if strides else 0
        return "view", argument.dtype, len(strides), last if last in (0, 1) else None, any(strides)
    if argument is None:
        return ("none",)
    if isinstance(argument, (list, tuple)):
        return "list", *[encoded(item, words, slot_of) for item in argument]
    is_float = isinstance(argument, float)
    words.append(int(np.float64(argument).view(np.int64)) if is_float else argument)
    return ("float",) if is_float else ("int",)


def _decoded(signature: Any, words: Iterator[Value]) -> Any:
    match signature:
        case "view", dtype, ndim, last, varies:
            address, offset = words_at(_buffers.get()[next(words)]).address, next(words)
            shape, read = ([next(words) for _ in range(ndim)] for _ in range(2))
            strides = [*read[:-1], read[-1] if last is None else last] if varies else [0] * ndim
            return MemRef(address, dtype, tuple(shape), tuple(strides)).shifted(offset)
        case "list", *items:
            return [_decoded(item, words) for item in items]
        case ("float",):
            return next(words).bits_as(F64)
    return next(words) if signature == ("int",) else None


@functools.lru_cache(1024)
def code_for(emitter: Emitter, signature: Hashable, static: tuple[tuple[str, Hashable], ...]) -> Code:
    """``signature`` is that of a list of the grid's shape and the arguments."""

    def write(job: Any, buffers: Any, first: Any, end: Any) -> None:
        _buffers.set(words_at(buffers))
        grid, *arguments = _decoded(signature, (words_at(job)[at] for at in itertools.count(ARGUMENTS)))
        for number in span(Value(first, INDEX), Value(end, INDEX)):
            task = []
            for size in grid[:0:-1]:
                task.append(number % size)
                number = number // size
            emitter([number, *task[::-1]][: len(grid)], *arguments, **dict(static))

    return compiled(repr((emitter.__module__, emitter.__qualname__, signature, static)), ENTRY_PARAMETERS, write)
