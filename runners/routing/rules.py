"""What the keys of ``routes`` mean."""

import difflib
import functools
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import attrs

from ir import OpIr
from ir.op import OP_CLASSES
from ir.plugins import load_op_plugins
from runners.errors import BadRunnerError
from runners.runner import Runner

RouteKey: TypeAlias = str | type[OpIr] | Callable[[Any], object]
"""A glob over op names, ``"scope:"`` and a glob over scopes, an op class, or a predicate on the op."""


@attrs.frozen
class Rule:
    """``by_class`` says that ``matches`` gives one answer for all ops of a class.

    It is pickled with a runner that Dask workers host, so ``of`` makes no closure.
    """

    label: str
    matches: Callable[[OpIr], object]
    by_class: bool
    runner: Runner

    @classmethod
    def of(cls, key: RouteKey, runner: Runner) -> "Rule":
        if isinstance(key, str) and key.startswith("scope:"):
            return cls(key, functools.partial(_is_in_scope, key.removeprefix("scope:")), False, runner)
        if isinstance(key, str):
            _check_glob(key)
            return cls(key, functools.partial(_is_named, key), True, runner)
        if isinstance(key, type) and issubclass(key, OpIr):
            return cls(key.__name__, functools.partial(_is_a, key), True, runner)
        if isinstance(key, type) or not callable(key):
            raise BadRunnerError(f"a route's key is a glob, 'scope:GLOB', an OpIr class or a predicate, not {key!r}")
        name = getattr(key, "__name__", "predicate")
        if str(getattr(key, "__module__", "")).startswith("router.ops"):  # It would be called as a predicate.
            raise BadRunnerError(f"a route's key cannot be the function ops.{name}; use its name, {name!r}")
        return cls(name, key, False, runner)


def _is_in_scope(glob: str, op: OpIr) -> bool:
    return op.origin is not None and op.origin.in_scope(glob)


def _is_named(glob: str, op: OpIr) -> bool:
    return fnmatchcase(op.name, glob)


def _is_a(op_class: type[OpIr], op: OpIr) -> bool:
    return isinstance(op, op_class)


def _check_glob(glob: str) -> None:
    if not any(fnmatchcase(name, glob) for name in OP_CLASSES):
        load_op_plugins()
    if not any(fnmatchcase(name, glob) for name in OP_CLASSES):
        near = difflib.get_close_matches(glob.lower().strip("*").removesuffix("opir"), OP_CLASSES, cutoff=0.5)
        advice = f"did you mean {' or '.join(map(repr, near))}?" if near else "opstream runners --ops lists them."
        raise BadRunnerError(f"the route {glob!r} matches no op's name; {advice} For a scope, write 'scope:{glob}'")
