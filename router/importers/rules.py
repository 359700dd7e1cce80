"""What the importers' tables share. A rule is a function that records one op of another framework as our ops."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ir.tree import map_leaves
from router.shorthands import cast, wide
from router.tensor import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Refusal(Exception):
    """Why one node cannot be imported."""


class RuleTable(dict[str, Callable[..., Any]]):
    """Rules by the name of the op that they import."""

    def register(self, names: str) -> Callable[[Rule], Rule]:
        """A decorator that adds a rule for each of the space-separated ``names``."""

        def add(function: Rule) -> Rule:
            self.update(dict.fromkeys(names.split(), function))
            return function

        return add


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for an op that is ``function`` of its arguments, and needs nothing else from its node."""
    return lambda _node, *arguments: function(*arguments)


def widened(function: Rule) -> Rule:
    """Computes a function of several ops in f32 if its first tensor is f16 or bf16, and rounds the result once."""

    @functools.wraps(function)
    def in_f32(*arguments: Any, **attributes: Any) -> Any:
        dtype = next(one.dtype for one in arguments if isinstance(one, Tensor))
        if not dtype.is_half:
            return function(*arguments, **attributes)
        return map_leaves(lambda out: cast(out, dtype), function(*map(wide, arguments), **attributes))

    return in_f32  # type: ignore[return-value]
