"""The nesting of lists, tuples and dicts around a graph's inputs and outputs."""

import collections
import functools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

import attrs

from ir.errors import InvalidOpError

MAX_DEPTH = 64
KINDS = ("leaf", "none", "tuple", "list", "dict", "namedtuple")


@attrs.frozen(cache_hash=True)
class Tree:
    """Nested containers without their leaves. ``keys`` has each child's position, dict key or field name."""

    kind: str
    keys: tuple[str | int, ...] = ()
    children: tuple["Tree", ...] = ()
    named_type: Any = attrs.field(default=None, eq=False, repr=False)

    @staticmethod
    def of(value: object, leaves: list[Any], is_leaf: Callable[[Any], bool] | None = None, depth: int = 0) -> "Tree":
        """The structure of ``value``, whose leaves are appended to ``leaves``."""
        if depth > MAX_DEPTH:
            raise InvalidOpError(f"lists, tuples and dicts may be nested at most {MAX_DEPTH} deep")
        keys: tuple[Any, ...]
        if value is None:
            return Tree("none")
        if isinstance(value, Mapping):
            kind, keys, items = "dict", tuple(value), list(value.values())
            for key in keys:
                if not isinstance(key, str | int):
                    raise InvalidOpError(f"the keys of a dict of tensors must be strings or ints, not {key!r}")
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            kind, keys, items = "namedtuple", value._fields, list(value)
        elif isinstance(value, list | tuple) and not (is_leaf and is_leaf(value)):
            kind, keys, items = "list" if isinstance(value, list) else "tuple", tuple(range(len(value))), list(value)
        else:
            leaves.append(value)
            return LEAF
        children = tuple([Tree.of(item, leaves, is_leaf, depth + 1) for item in items])
        return Tree(kind, keys, children, type(value) if kind == "namedtuple" else None)

    @staticmethod
    def flat(kind: str, keys: tuple[str | int, ...]) -> "Tree":
        return Tree(kind, keys, (LEAF,) * len(keys))

    @property
    def leaf_count(self) -> int:
        return 1 if self.kind == "leaf" else sum(child.leaf_count for child in self.children)

    def build(self, leaves: Iterator[Any]) -> Any:
        """The containers, filled with the next items of ``leaves``."""
        if self.kind == "leaf":
            return next(leaves)
        items = [child.build(leaves) for child in self.children]
        match self.kind:
            case "dict":
                return dict(zip(self.keys, items, strict=True))
            case "namedtuple":
                return (self.named_type or _named_tuple(self.keys))._make(items)
            case "tuple":
                return tuple(items)
        return items if self.kind == "list" else None

    def with_leaves(self, names: Iterable[str]) -> "Tree":
        """A dict with more items. A name that is a key already gets a number."""
        keys = list(self.keys)
        for name in names:
            keys.append(unique_name(name, keys))
        return Tree(self.kind, tuple(keys), self.children + (LEAF,) * (len(keys) - len(self.keys)))

    def paths(self, prefix: str = "") -> Iterator[str]:
        """The path of each leaf, such as ``params.conv1``."""
        if self.kind == "leaf":
            yield prefix
        for key, child in zip(self.keys, self.children, strict=True):
            yield from child.paths(f"{prefix}.{key}" if prefix else str(key))


LEAF = Tree("leaf")


def map_leaves(function: Callable[[Any], Any], value: object, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    """``value`` with ``function`` applied to each leaf."""
    leaves: list[Any] = []
    return Tree.of(value, leaves, is_leaf).build(map(function, leaves))


def unique_name(name: str, taken: Container[object]) -> str:
    """``name``, with a number after it if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


@functools.lru_cache(maxsize=256)
def _named_tuple(fields: tuple[Any, ...]) -> Any:
    return collections.namedtuple("Result", fields, rename=True)
