"""Remembers which graphs a runner has prepared, at which sizes, and which of their weights it holds."""

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ir import Constant, Graph, TensorIr, verify
from ir.lru import LruCache
from ir.template import Template
from ir.tensor import Shape
from runners.commands import Forget

MAX_GRAPHS = 32
MAX_SIZES = 32
"""For each graph, this many sizes that were seen once are kept, and as many that came back."""

T = TypeVar("T")
Shapes: TypeAlias = tuple[Shape, ...]


class Prepared(NamedTuple):
    key: int
    outputs: tuple[TensorIr, ...]


class HeldConstant:
    """A constant that stays on the runner, for more sizes to be bound to. Its handle is freed when this is."""

    def __init__(self, constant: Constant, handle: TensorIr, released: collections.deque[int]) -> None:
        self.constant, self.handle, self._released = weakref.ref(constant), handle, released

    def __del__(self) -> None:
        self._released.append(self.handle.id)


class Shared(NamedTuple):
    """What all the sizes of a graph have in common: ``handles`` are its constants', and ``held`` keeps them."""

    template: Template | None
    handles: tuple[TensorIr, ...]
    held: Sequence[HeldConstant]


class _Entry:
    """One graph. Its sizes are in two caches, so that a flood of new ones does not evict those that come back."""

    def __init__(self, graph: weakref.ref[Graph], whole: int, shared: Shared) -> None:
        self.graph, self.whole, self.shared = graph, whole, shared
        self.new, self.returned = (LruCache[Shapes, Prepared](MAX_SIZES) for _ in range(2))

    def all_keys(self) -> list[int]:
        return [prepared.key for prepared in (*self.new.values(), *self.returned.values())]


class GraphCache:
    """The keys of a client's prepared graphs. An entry expires when its graph is garbage collected, or is evicted.

    The stages of a graph count as one, and are evicted together.

    Attributes:
        unconfirmed: The keys of graphs whose preparation is not yet known to have succeeded.
        released: The handles of held constants that no graph needs any more.
    """

    def __init__(self, capacity: int = MAX_GRAPHS) -> None:
        self._entries: dict[int, _Entry] = {}  # By the id of the graph.
        self._wholes = LruCache[int, set[int]](capacity)  # By a whole graph's id: that id, or those of its stages.
        self._held = weakref.WeakValueDictionary[int, HeldConstant]()  # By the id of the constant.
        self._collected: collections.deque[int] = collections.deque()
        self._expired: list[int] = []
        self._keys = itertools.count()
        self.unconfirmed: set[int] = set()
        self.released: collections.deque[int] = collections.deque()

    def find(self, graph: Graph, shapes: Shapes) -> Prepared | None:
        if (entry := self._entry_of(graph)) is None:
            return None
        if (prepared := entry.returned.lookup(shapes)) is None and (prepared := entry.new.pop(shapes, None)):
            self._store(entry.returned, shapes, prepared)
        return prepared

    def shared_by_sizes(self, graph: Graph) -> Shared | None:
        entry = self._entry_of(graph)
        return entry.shared if entry and entry.shared.template else None

    def held(self, constant: Constant) -> HeldConstant | None:
        found = self._held.get(id(constant))
        return found if found and found.constant() is constant else None

    def hold(self, constant: Constant, handle: TensorIr) -> HeldConstant:
        self._held[id(constant)] = held = HeldConstant(constant, handle, self.released)
        return held

    def add(
        self, graph: Graph, whole: Graph, shapes: Shapes, outputs: tuple[TensorIr, ...], shared: Shared
    ) -> Prepared:
        """``whole`` is the graph itself, or the one that it is a stage of."""
        if (entry := self._entry_of(graph)) is None:
            address, collected = id(graph), self._collected
            self._remove(address)  # A graph that was at this address before.
            entry = _Entry(weakref.ref(graph, lambda _: collected.append(address)), id(whole), shared)
            self._entries[address] = entry
            if evicted := self._wholes.store(entry.whole, self._wholes.get(entry.whole, set()) | {address}):
                for part in evicted[1]:
                    self._remove(part)
        self._store(entry.new, shapes, prepared := Prepared(next(self._keys), outputs))
        self.unconfirmed.add(prepared.key)
        return prepared

    def confirm(self, *, failed: Collection[int]) -> None:
        """Expires the graphs with the ``failed`` keys, and marks the others as prepared.

        The cause may be a lack of memory, so a graph's other sizes expire too. One stays, if any is sound, for what it
        has derived from the weights. If none is, the weights themselves may be what is missing.
        """
        for address, entry in list(self._entries.items()):
            if not any(key in failed for key in entry.all_keys()):
                continue
            if sound := [key for key in entry.all_keys() if key not in failed]:
                for sizes in (entry.new, entry.returned):
                    self._expired += [sizes.pop(at).key for at, one in list(sizes.items()) if one.key != sound[-1]]
            else:
                for held in entry.shared.held:
                    self._held.pop(id(held.constant()), None)
                self._remove(address)
        self.unconfirmed.clear()

    def clear(self) -> None:
        for address in list(self._entries):
            self._remove(address)

    def forget_expired(self) -> list[Forget]:
        """Commands that free the graphs which have expired since the last call."""
        while self._collected:
            address = self._collected.popleft()
            if address in self._entries and self._entries[address].graph() is None:
                self._remove(address)
        expired, self._expired = self._expired, []
        self.unconfirmed.difference_update(expired)
        return list(map(Forget, expired))

    def _entry_of(self, graph: Graph) -> _Entry | None:
        if (entry := self._entries.get(id(graph))) is None or entry.graph() is not graph:
            return None
        self._wholes.move_to_end(entry.whole)
        return entry

    def _store(self, sizes: LruCache[Shapes, Prepared], shapes: Shapes, prepared: Prepared) -> None:
        if evicted := sizes.store(shapes, prepared):
            self._expired.append(evicted[1].key)

    def _remove(self, address: int) -> None:
        if entry := self._entries.pop(address, None):
            self._expired += entry.all_keys()
            parts = self._wholes.get(entry.whole, set())  # An evicted graph has none.
            parts.discard(address)
            if not parts:
                self._wholes.pop(entry.whole, None)


def once_per_graph(derive: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """``derive``, with each result kept while its graph lives. A result must not refer to the graph."""
    results: dict[int, T] = {}

    @functools.wraps(derive)
    def remembered(graph: Graph) -> T:
        if id(graph) not in results:
            result = derive(graph)
            weakref.finalize(graph, results.pop, id(graph), None)
            results.setdefault(id(graph), result)
        return results[id(graph)]

    return remembered


def without_constants(graph: Graph) -> Graph:
    """What a runner prepares: the same ops, with the constants as the first inputs."""
    verify(graph)
    inputs = [*(constant.ir for constant in graph.constants.values()), *graph.inputs.values()]
    named = {str(position): tensor for position, tensor in enumerate(inputs)}
    return Graph(graph.ops, named, graph.outputs, conditions=graph.conditions)
