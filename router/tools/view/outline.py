"""Folds a graph's ops into groups, so that no part of the picture is too large to lay out or to read.

The levels are the steps of a recording, the passes of a step, scopes, and source lines. A group is always a run of
consecutive ops. Folding one therefore never makes a cycle, and a scope that the program enters twice is two groups.
"""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeAlias, TypeVar

import attrs

from ir import Origin

MAX_CHILDREN = 80
_SHORTEST_RUN, _RUNS_IN_A_RUN = 25, 20
_MAX_DEPTH = 12  # Deeper scopes share a level, which bounds the recursion here and in the page.
_MAX_LOOSE = 12  # More consecutive ops than this, from one source line or outside all scopes, make a group.

Node: TypeAlias = "Group | int"
"""A group, or the index of an op."""
_Key = TypeVar("_Key")


@attrs.frozen
class Group:
    """Consecutive nodes. A "run" is a piece of a long list, and has no name."""

    name: str
    children: Sequence[Node]
    kind: Literal["step", "pass", "scope", "line", "run"] = "scope"


def outline(origins: Sequence[Origin]) -> list[Node]:
    """The top level of the groups, given the origin of each op."""
    steps = _split(range(len(origins)), lambda index: origins[index].step)
    if len(steps) < 2:
        return _passes(origins, range(len(origins)))
    return folded([Group(f"step {step}", _passes(origins, run), "step") for step, run in steps])


def folded(nodes: Sequence[Node]) -> list[Node]:
    """`nodes` as they are, or in runs if they are too many."""
    size = _SHORTEST_RUN
    while len(nodes) > MAX_CHILDREN:
        runs = [nodes[start : start + size] for start in range(0, len(nodes), size)]
        nodes = [Group("", run, "run") if len(run) > 1 else run[0] for run in runs]
        size = _RUNS_IN_A_RUN
    return list(nodes)


def _split(indices: Sequence[int], key: Callable[[int], _Key]) -> list[tuple[_Key, list[int]]]:
    return [(value, list(run)) for value, run in itertools.groupby(indices, key)]


def _passes(origins: Sequence[Origin], indices: Sequence[int]) -> list[Node]:
    runs = _split(indices, lambda index: origins[index].backward)
    if not any(backward for backward, _ in runs):
        return _scopes(origins, indices, 0)
    passes = []
    for backward, run in runs:
        name = "backward" if backward else "after backward" if run[-1] == indices[-1] else "forward"
        passes.append(Group(name, _scopes(origins, run, 0), "pass"))
    return folded(passes)


def _scopes(origins: Sequence[Origin], indices: Sequence[int], depth: int) -> list[Node]:
    def part_of(index: int) -> list[str]:
        scope = origins[index].scope
        return scope.split("/", _MAX_DEPTH)[depth : depth + 1] if scope else []

    nodes: list[Node] = []
    for part, run in _split(indices, part_of):
        if part and len(run) > 1:
            nodes.append(_scope(part[0] or "/", _scopes(origins, run, depth + 1)))
        elif depth == 0 and _MAX_LOOSE < len(run) < len(indices):  # Such as a loss, or sampling, between modules.
            name = _commonest_source([origins[index] for index in run])
            nodes.append(Group(name, folded([*_lines(origins, run, len(run))]), "line" if name else "run"))
        else:
            nodes.extend(_lines(origins, run, len(indices)))
    return folded(nodes)


def _lines(origins: Sequence[Origin], indices: Sequence[int], whole: int) -> Iterator[Node]:
    """Groups the ops of each long line, unless they are the `whole` of their level."""
    for place, run in _split(indices, lambda index: origins[index].place):
        yield from [Group(place, folded(run), "line")] if place and _MAX_LOOSE < len(run) < whole else run


def _commonest_source(origins: Sequence[Origin]) -> str:
    """Their line if they have only one, and else the file that most are from."""
    if len({origin.place for origin in origins}) == 1:
        return origins[0].place
    return statistics.mode(origin.file for origin in origins)


def _scope(name: str, children: Sequence[Node]) -> Group:
    """A scope that holds nothing but another is shown as one, under both names."""
    match children:
        case [Group() as only]:
            return Group(f"{name}/{only.name}", only.children)
    return Group(name, children)
