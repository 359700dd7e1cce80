"""Breaks ops down until a runner takes them."""

from collections.abc import Callable, Iterator

from ir.decompose import decompose, widened
from ir.op import OpIr
from ir.ops.stepwise import is_too_long
from ir.passes.computation import Computation


def lower(computation: Computation) -> list[OpIr]:
    """An op that cannot be lowered stays, and fails when it is run."""
    return [step for op in computation.ops for step in lowered(op, computation.target.takes) or (op,)]


def lowered(op: OpIr, takes: Callable[[OpIr], bool]) -> list[OpIr] | None:
    """``op`` as ops that all pass ``takes``, decomposed no further than need be, or None if it cannot be."""
    if takes(op):
        return [op]
    for steps in rewrites(op):
        result: list[OpIr] = []
        for step in steps:
            if (parts := lowered(step, takes)) is None:
                break
            result += parts
        else:
            return result
    return None


def rewrites(op: OpIr) -> Iterator[list[OpIr]]:
    """The ways in which a runner may compute ``op`` with other ops, best first."""
    for rewrite in (widened,) if is_too_long(op) else (widened, decompose):
        if (steps := rewrite(op)) is not None:
            yield steps
