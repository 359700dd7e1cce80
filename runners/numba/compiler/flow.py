"""Loops and branches in an emitter. Python runs the body of such a ``for`` once for each copy that the code needs."""

import contextlib
from collections.abc import Callable, Iterator

from numba.core import cgutils

from runners.numba.compiler.memory import Index, Lanes
from runners.numba.compiler.values import INDEX, Value, ir_builder, typed


def span(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """A loop, as over ``range``."""
    bounds = [typed(bound, INDEX).code for bound in (start, stop, step)]
    with cgutils.for_range_slice(ir_builder.get(), *bounds) as (index, _):
        yield Value(index, INDEX)


def vectors(start: Index, stop: Index, width: int) -> Iterator[Lanes]:
    """A loop over whole vectors, and then a masked one for the remainder."""
    left = typed(stop - start, INDEX) % width
    for index in span(start, stop - left, width):
        yield Lanes(index, width)
    with when(left > 0):
        yield Lanes(stop - left, width, left)


def lanes_of(number: Value, count: Index, width: int) -> Iterator[Lanes]:
    """One of the vectors that ``count`` elements make, with a branch for a last one that is not whole."""
    left = count - number * width
    return (Lanes(number * width, width, None if whole else left) for whole in either(left >= width))


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    with ir_builder.get().if_then(condition.code):
        yield


def either(condition: Value) -> Iterator[bool]:
    """A branch: the body is emitted once with True and once with False, for the two values of ``condition``."""
    with ir_builder.get().if_else(condition.code) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def until(condition: Callable[[], Value]) -> Iterator[None]:
    """A loop that ends when ``condition`` holds, which is tested before each iteration."""
    top, body, end = (ir_builder.get().append_basic_block() for _ in range(3))
    ir_builder.get().branch(top)
    ir_builder.get().position_at_end(top)
    ir_builder.get().cbranch(condition().code, end, body)
    ir_builder.get().position_at_end(body)
    yield
    ir_builder.get().branch(top)
    ir_builder.get().position_at_end(end)
