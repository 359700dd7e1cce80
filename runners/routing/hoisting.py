"""Work on constants alone, which a routed graph does once so that its results cross between runners only once."""

import collections
import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence

import attrs

from ir import TensorIr
from ir.passes.folding import is_foldable
from ir.rules import is_built_in
from runners.routing.partitions import Placed


def hoist_constant_ops(placed: Sequence[Placed], constants: set[int]) -> tuple[list[Placed], list[Placed]]:
    """The ops on constants alone, whose results join ``constants``; then the rest."""
    once: list[Placed] = []
    rest: list[Placed] = []
    several = len({runner for _, runner in placed}) > 1  # One runner folds them itself.
    for op, runner in placed:
        if constant := several and is_foldable(op, constants):
            constants.update(tensor.id for tensor in op.outputs)
        (once if constant else rest).append((op, runner))
    return once, rest


def recipes_of(once: Sequence[Placed], handles: Mapping[int, TensorIr]) -> dict[int, str]:
    """For each result of hoisted ops, a digest of how it is made from the session's ``handles``."""
    recipes = {inner: str(outer.id) for inner, outer in handles.items()}
    for op, runner in once:
        # A user's op may have options that its text leaves out.
        text = repr(op.rewired(lambda x: attrs.evolve(x, id=0))) if is_built_in(type(op)) else secrets.token_hex()
        parts = text, id(runner), [recipes[tensor.id] for tensor in op.inputs]
        digest = hashlib.sha256(repr(parts).encode()).hexdigest()
        recipes.update({tensor.id: f"{digest} {position}" for position, tensor in enumerate(op.outputs)})
    return recipes


class SharedResults:
    """The handles of hoisted results by recipe, which the sizes of a graph share. Each lasts while a size uses it."""

    def __init__(self) -> None:
        self.handles: dict[str, TensorIr] = {}
        self._users: collections.Counter[str] = collections.Counter()

    def hold(self, recipe: str, handle: TensorIr) -> TensorIr:
        """The handle that has this recipe's result: ``handle``, unless there is one already."""
        self._users[recipe] += 1
        return self.handles.setdefault(recipe, handle)

    def release(self, recipes: Iterable[str]) -> list[int]:
        """The handles to free."""
        self._users.subtract(recipes)
        unused = [recipe for recipe, count in self._users.items() if not count]
        self._users = +self._users
        return [self.handles.pop(recipe).id for recipe in unused]
