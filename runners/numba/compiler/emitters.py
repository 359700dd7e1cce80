"""How a kernel's arguments reach it, as the words of a job, and the code that is made for each form of them."""

import contextvars
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

from runners.numba.compiler.flow import span, when
from runners.numba.compiler.machine import Code, compiled
from runners.numba.compiler.maths import F64
from runners.numba.compiler.memory import MemRef
from runners.numba.compiler.threads import ARGUMENTS, ENTRY_PARAMETERS, words_at
from runners.numba.compiler.values import INDEX, Value
from runners.numba.compiler.views import Buffer, View

Emitter: TypeAlias = Callable[..., None]
"""Takes a task's place in the grid, its arguments, and by keyword what is fixed in its code.

A ``View`` arrives as ``MemRef``, an int or a float as a ``Value``, and a list or a tuple as a list.
"""

_buffers: contextvars.ContextVar[MemRef] = contextvars.ContextVar("buffers")


def fall_back_if(condition: Value) -> None:
    """Says that the program's results are not to be used. The kernel carries on."""
    with when(condition):
        _buffers.get()[0] = 1


def encoded(argument: Any, words: list[int | float], slot_of: Callable[[Buffer], int]) -> Hashable:
    """Adds ``argument`` to ``words``, and gives its form: all about it that the code depends on."""
    if isinstance(argument, View):
        words += [slot_of(argument.buffer), argument.offset, *argument.shape, *argument.strides]
        last = argument.strides[-1] if argument.ndim else 0
        return "view", argument.dtype, argument.ndim, last if last in (0, 1) else None, any(argument.strides)
    if isinstance(argument, list | tuple):
        return "list", *[encoded(item, words, slot_of) for item in argument]
    if argument is None:
        return ("none",)
    words.append(argument)
    return ("float",) if isinstance(argument, float) else ("int",)


def _decoded(form: Any, words: Iterator[Value]) -> Any:
    match form:
        case "view", dtype, ndim, last, varies:
            address, offset = words_at(_buffers.get()[next(words)]).address, next(words)
            shape, read = ([next(words) for _ in range(ndim)] for _ in range(2))
            strides = [*read[:-1], read[-1] if last is None else last] if varies else [0] * ndim
            return MemRef(address, dtype, tuple(shape), tuple(strides)).shifted(offset)
        case "list", *items:
            return [_decoded(item, words) for item in items]
        case ("float",):
            return next(words).bits_as(F64)
    return next(words) if form == ("int",) else None


@functools.lru_cache(1024)
def code_for(emitter: Emitter, form: Hashable, fixed: tuple[tuple[str, Hashable], ...]) -> Code:
    """``form`` is that of a list of the grid's shape and the arguments."""

    def write(job: Any, buffers: Any, first: Any, end: Any) -> None:
        _buffers.set(words_at(buffers))
        grid, *arguments = _decoded(form, (words_at(job)[place] for place in itertools.count(ARGUMENTS)))
        for task in span(Value(first, INDEX), Value(end, INDEX)):
            place = []
            for size in grid[:0:-1]:
                place.append(task % size)
                task = task // size
            emitter([task, *place[::-1]][: len(grid)], *arguments, **dict(fixed))

    return compiled(repr((emitter.__module__, emitter.__qualname__, form, fixed)), ENTRY_PARAMETERS, write)
