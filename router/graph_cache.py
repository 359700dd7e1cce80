"""Remembers which graphs a runner has prepared."""

import collections
import itertools
import weakref
from collections.abc import Collection, Iterator

from ir import Graph, verify
from runners.commands import Forget

MAX_GRAPHS = 32


class GraphCache:
    """The keys of a client's prepared graphs. A graph leaves when it is garbage, or the least recently used of many.

    Attributes:
        unconfirmed: The keys of those that are not yet known to have been prepared without a failure.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Graph], int]] = {}
        self._expired: collections.deque[tuple[int, int]] = collections.deque()
        self._keys = itertools.count()
        self.unconfirmed: set[int] = set()

    def key_of(self, graph: Graph) -> int | None:
        entry = self._entries.get(id(graph))
        if entry is None or entry[0]() is not graph:
            return None
        self._entries[id(graph)] = self._entries.pop(id(graph))
        return entry[1]

    def add(self, graph: Graph) -> int:
        address, key, expired = id(graph), next(self._keys), self._expired
        self._entries.pop(address, None)
        if len(self._entries) >= MAX_GRAPHS:
            oldest = next(iter(self._entries))
            expired.append((oldest, self._entries.pop(oldest)[1]))
        self._entries[address] = weakref.ref(graph, lambda _: expired.append((address, key))), key
        self.unconfirmed.add(key)
        return key

    def confirm(self, *, but: Collection[int]) -> None:
        for address, (_, key) in list(self._entries.items()):
            if key in but:
                del self._entries[address]
                self._expired.append((address, key))
        self.unconfirmed.clear()

    def clear(self) -> None:
        self._expired.extend((address, key) for address, (_, key) in self._entries.items())
        self._entries.clear()

    def expired(self) -> Iterator[Forget]:
        """Commands that free the graphs which have left since the last call."""
        while self._expired:
            address, key = self._expired.popleft()
            if address in self._entries and self._entries[address][1] == key:
                del self._entries[address]
            self.unconfirmed.discard(key)
            yield Forget(key)


def without_constants(graph: Graph) -> Graph:
    """What a runner prepares: the same ops, with the constants as the first inputs."""
    verify(graph)
    inputs = [*(constant.ir for constant in graph.constants.values()), *graph.inputs.values()]
    return Graph(graph.ops, {str(position): tensor for position, tensor in enumerate(inputs)}, graph.outputs)
