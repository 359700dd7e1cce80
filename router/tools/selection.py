"""Chooses some of a graph's ops: by position, name, scope, step or direction."""

import difflib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import numpy as np

from ir import Graph, InvalidOpError, OpIr, Origin
from ir.errors import check_type
from router.listing import abridged

Positions: TypeAlias = int | slice | Iterable[int | slice]
"""Positions in ``graph.ops``. Negative ones count from the end."""

_NO_ORIGIN = Origin("", 0)


def origin_of(op: OpIr) -> Origin:
    return op.origin or _NO_ORIGIN


def scope_paths(scope: str) -> list[str]:
    """``["a", "a/b"]`` for ``"a/b"``."""
    return list(itertools.accumulate(scope.split("/"), "{}/{}".format)) if scope else []


def select_ops(
    graph: Graph,
    *,
    names: Sequence[str] = (),
    scopes: Sequence[str] = (),
    step: int | None = None,
    backward: bool | None = None,
) -> Iterator[tuple[int, OpIr]]:
    """Yield, with its index, each op that has one of `names` and lies in or under one of `scopes`.

    Both are lists of globs, and an empty list matches every op. A scope may be spelled with dots, as PyTorch does.
    """

    @functools.cache
    def is_chosen(scope: str) -> bool:
        return any(Origin("", 0, _slashed(scope)).in_scope(_slashed(glob)) for glob in scopes)

    for index, op in enumerate(graph.ops):
        origin = origin_of(op)
        named = not names or any(fnmatchcase(op.name, glob) for glob in names)
        marked = step in (None, origin.step) and backward in (None, origin.backward)
        if named and marked and (not scopes or is_chosen(origin.scope)):
            yield index, op


def positions(
    graph: Graph,
    ops: Positions | None = None,
    scope: str | Sequence[str] | None = None,
    step: int | None = None,
    backward: bool | None = None,
) -> list[int]:
    """The positions, in order, of the ops that meet all the conditions that are given. It raises if there are none."""
    check_type(scope, str | list | tuple | None, "scope is a glob, such as 'layer1/*'")
    scopes = [scope] if isinstance(scope, str) else list(scope or ())
    for glob in scopes:
        check_type(glob, str, "scope is a glob, such as 'layer1/*'")
    allowed = range(len(graph.ops)) if ops is None else _checked(ops, len(graph.ops))
    found = [index for index, _ in select_ops(graph, scopes=scopes, step=step, backward=backward) if index in allowed]
    if not found and (scopes or ops is not None or step or backward is not None):
        raise InvalidOpError(why_none(graph, scopes, step, backward))
    return found


def why_none(graph: Graph, scopes: Sequence[str], step: int | None, backward: bool | None) -> str:
    """Why a selection is empty."""
    origins = list(map(origin_of, graph.ops))
    if scopes and not any(select_ops(graph, scopes=scopes)):
        return f"no op is in the scope {scopes[0]!r}; {_near_scopes(scopes[0], {origin.scope for origin in origins})}"
    if step is not None and step not in (steps := {origin.step for origin in origins}):
        last = max(steps, default=0)
        return f"no op is in step {step}; " + (f"the last is step {last}" if last else "the stream has no steps")
    if backward and not any(origin.backward for origin in origins):
        return "the stream has no backward pass"
    return f"none of the {len(graph.ops):,} ops matches"


def _checked(ops: Positions, count: int) -> set[int]:
    found: set[int] = set()
    for position in ops if isinstance(ops, Iterable) else [ops]:
        check_type(position, int | np.integer | slice, "ops holds positions in graph.ops, which are ints")
        if isinstance(position, slice):
            found.update(range(count)[position])
        elif -count <= position < count:
            found.add(int(position) % count)
        else:
            raise InvalidOpError(f"there is no op #{position}: the graph has {count:,} ops, numbered from 0")
    return found


def _slashed(path: str) -> str:
    return path.replace(".", "/")


def _near_scopes(glob: str, scopes: set[str]) -> str:
    """Scopes that end as ``glob`` does, or else are spelled like it, or else the outermost."""
    known = sorted({path for scope in scopes for path in scope_paths(scope)})
    if not known:
        return "the graph has no scopes"
    near = [scope for scope in known if fnmatchcase(_slashed(scope), f"*/{_slashed(glob)}")]
    if near := near[:3] or difflib.get_close_matches(_slashed(glob), known):
        return f"did you mean {' or '.join(map(repr, near))}?"
    outermost = [repr(scope) for scope in known if "/" not in scope]
    return f"the outermost scopes are {abridged(outermost, 8)}"
