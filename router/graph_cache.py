"""Remembers which graphs a runner has prepared."""

import collections
import itertools
import weakref
from collections.abc import Collection, Iterator

from ir import Graph, verify
from ir.lru import LruCache
from runners.commands import Forget

MAX_GRAPHS = 32


class GraphCache:
    """The keys of a client's prepared graphs. An entry expires when its graph is garbage collected, or is evicted.

    Attributes:
        expired: The address and key of each graph that the runner is yet to free.
        unconfirmed: The keys of graphs whose preparation is not yet known to have succeeded.
    """

    def __init__(self) -> None:
        self._entries = LruCache[int, tuple[weakref.ref[Graph], int]](MAX_GRAPHS)  # By the id of the graph.
        self.expired: collections.deque[tuple[int, int]] = collections.deque()
        self._keys = itertools.count()
        self.unconfirmed: set[int] = set()

    def key_of(self, graph: Graph) -> int | None:
        entry = self._entries.lookup(id(graph))
        return entry[1] if entry and entry[0]() is graph else None

    def add(self, graph: Graph) -> int:
        address, key, expired = id(graph), next(self._keys), self.expired
        reference = weakref.ref(graph, lambda _: expired.append((address, key)))
        if evicted := self._entries.store(address, (reference, key)):
            old_address, (_, old_key) = evicted
            expired.append((old_address, old_key))
        self.unconfirmed.add(key)
        return key

    def confirm(self, *, failed: Collection[int]) -> None:
        """Expires the graphs with the ``failed`` keys, and marks the others as prepared."""
        for address, (_, key) in list(self._entries.items()):
            if key in failed:
                del self._entries[address]
                self.expired.append((address, key))
        self.unconfirmed.clear()

    def clear(self) -> None:
        self.expired.extend((address, key) for address, (_, key) in self._entries.items())
        self._entries.clear()

    def forget_expired(self) -> Iterator[Forget]:
        """Commands that free the graphs which have expired since the last call."""
        while self.expired:
            address, key = self.expired.popleft()
            if address in self._entries and self._entries[address][1] == key:
                del self._entries[address]
            self.unconfirmed.discard(key)
            yield Forget(key)


def without_constants(graph: Graph) -> Graph:
    """What a runner prepares: the same ops, with the constants as the first inputs."""
    verify(graph)
    inputs = [*(constant.ir for constant in graph.constants.values()), *graph.inputs.values()]
    return Graph(graph.ops, {str(position): tensor for position, tensor in enumerate(inputs)}, graph.outputs)
