"""Folds a graph's ops into groups, so that no part of the picture is too large to lay out or to read.

A group is always a run of consecutive ops. Folding one therefore never makes a cycle, and a scope that the program
enters twice is two groups.
"""

import itertools
from collections.abc import Sequence

import attrs

MAX_CHILDREN = 80
_SHORTEST_RUN, _RUNS_IN_A_RUN = 25, 20
_MAX_DEPTH = 12  # Deeper scopes share a level, which bounds the recursion here and in the page.


@attrs.frozen
class Group:
    """A scope, or with no `name` a piece of a long run. A child is a group or the index of an op."""

    name: str
    children: Sequence["Group | int"]


def outline(scopes: Sequence[str]) -> list[Group | int]:
    """The top level of the groups, given the scope of each op."""
    paths = [scope.split("/", _MAX_DEPTH) if scope else [] for scope in scopes]
    return _level(paths, range(len(paths)), 0)


def folded(nodes: Sequence[Group | int]) -> list[Group | int]:
    """`nodes` as they are, or in runs if they are too many."""
    size = _SHORTEST_RUN
    while len(nodes) > MAX_CHILDREN:
        runs = [nodes[start : start + size] for start in range(0, len(nodes), size)]
        nodes = [Group("", run) if len(run) > 1 else run[0] for run in runs]
        size = _RUNS_IN_A_RUN
    return list(nodes)


def _level(paths: Sequence[list[str]], indices: Sequence[int], depth: int) -> list[Group | int]:
    nodes: list[Group | int] = []
    for part, members in itertools.groupby(indices, lambda index: paths[index][depth : depth + 1]):
        run = list(members)
        if part and len(run) > 1:
            nodes.append(_scope(part[0] or "/", _level(paths, run, depth + 1)))
        else:
            nodes.extend(run)
    return folded(nodes)


def _scope(name: str, children: Sequence[Group | int]) -> Group:
    """A scope that holds nothing but another is shown as one, under both names."""
    match children:
        case [Group() as only]:
            return Group(f"{name}/{only.name}", only.children)
    return Group(name, children)
