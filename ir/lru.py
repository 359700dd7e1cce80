"""A cache of bounded size."""

import collections
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LruCache(collections.OrderedDict[K, V]):
    """A dict that evicts its least recently used entry. Only ``lookup`` and ``store`` count as uses."""

    def __init__(self, capacity: int = 128) -> None:
        self._capacity = capacity

    def lookup(self, key: K) -> V | None:
        try:
            self.move_to_end(key)
            return self[key]
        except KeyError:
            return None

    def store(self, key: K, value: V) -> tuple[K, V] | None:
        """Adds or replaces an entry. Returns the entry that was evicted for it, if any."""
        self.pop(key, None)
        self[key] = value
        return self.popitem(last=False) if len(self) > self._capacity else None
