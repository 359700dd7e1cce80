"""Matches the ops and tensors of one graph with those of another, ignoring ids and origins."""

import collections
import re
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from typing import Any

from ir import Graph, OpIr, TensorIr
from ir.op import schema_of
from ir.schema import WRITES, Role
from router.tools.alignment import Features, align
from router.tools.delta import digest_of

_WEIGHTS = (4, 2, 2, 3, 1, 1, 1)  # For the features that ``Side.features`` lists.
_HINT_WEIGHT = 3
_RETRIES = 3
_NEAR = 4  # Greater distances count as equal, or an insertion would change the features of ops far away.
_MAX_DETOUR = 256
_NUMBERED = re.compile(r"constant\d+(_\d+)?|.*@\d+", re.DOTALL)  # As a capture and a recording name them.


def is_numbered(name: str) -> bool:
    """Whether a constant was named by its position, which does not identify it."""
    return _NUMBERED.fullmatch(name) is not None


def paired_names(a: Iterable[str], b: Iterable[str]) -> dict[str, str]:
    """Pairs equal names, and then those that are left over at the same position."""
    old, new = dict.fromkeys(a), dict.fromkeys(b)
    renamed = {x: y for x, y in zip(old, new, strict=False) if x not in new and y not in old}
    return {name: renamed.get(name, name) for name in old if name in new or name in renamed}


def fields_of(op: OpIr) -> dict[str, tuple[Role, Any]]:
    schema = schema_of(type(op))
    return {field.name: (field.role, value) for field, value in zip(schema.fields, schema.values(op), strict=True)}


class Side:
    """One of the two graphs.

    Attributes:
        constants: The name of each constant's handle.
        producers: For each result, the index of its op and its position among that op's outputs.
        labels: For each handle that the other graph may have too, a label that is the same in both.
    """

    def __init__(self, graph: Graph, other: Graph, inputs: dict[str, str]) -> None:
        self.graph = graph
        self.constants = {constant.ir.id: name for name, constant in graph.constants.items()}
        self.producers = {out.id: (i, slot) for i, op in enumerate(graph.ops) for slot, out in enumerate(op.outputs)}
        self.labels: dict[int, Hashable] = {t.id: ("input", inputs.get(name, name)) for name, t in graph.inputs.items()}
        self.unnamed: set[int] = set()
        for handle, name in self.constants.items():
            if name in other.constants and not is_numbered(name):
                self.labels[handle] = "constant", name
            else:
                self.labels[handle] = "data", digest_of(graph.constants[name].numpy())
                self.unnamed.add(handle)

    def features(self) -> list[Features]:
        """For each op: its name, options and types, the constants that it reads, and its neighbours."""
        ops, producers, labels = self.graph.ops, self.producers, self.labels
        readers: list[list[Hashable]] = [[] for _ in ops]
        found = []
        for index, op in enumerate(ops):
            data: list[Hashable] = []
            sources: list[Hashable] = []
            distances = []
            for slot, tensor in enumerate(op.inputs):
                if producer := producers.get(tensor.id):
                    sources.append(ops[producer[0]].name)
                    distances.append(min(index - producer[0], _NEAR))
                    readers[producer[0]].append((op.name, slot))
                else:
                    (data if tensor.id in self.constants else sources).append(labels[tensor.id])
            types = tuple([(tensor.shape, tensor.dtype) for tensor in op.outputs])
            found.append((op.name, _options(op), types, tuple(data), tuple(sources), tuple(distances)))
        for slot, tensor in enumerate(self.graph.outputs.values()):
            if producer := producers.get(tensor.id):
                readers[producer[0]].append(slot)
        return [(*own, tuple(read_by)) for own, read_by in zip(found, readers, strict=True)]

    def unread_constants(self, paired: Container[str]) -> list[tuple[Hashable, str]]:
        """The label and name of each unnamed constant that no op reads, and that is not yet paired."""
        unread = self.unnamed - {tensor.id for op in self.graph.ops for tensor in op.inputs}
        return [
            (self.labels[handle], name)
            for handle, name in self.constants.items()
            if handle in unread and name not in paired
        ]

    def sources_of(self, tensor: TensorIr) -> Iterator[int | None]:
        """The handles that reach ``tensor`` through unpaired ops alone; and None if there are too many to tell."""
        waiting, seen = collections.deque([tensor.id]), {tensor.id}
        while waiting and len(seen) <= _MAX_DETOUR:
            if (handle := waiting.popleft()) in self.labels:
                yield handle
            else:
                sources = dict.fromkeys(source.id for source in self.graph.ops[self.producers[handle][0]].inputs)
                waiting.extend(source for source in sources if source not in seen)
                seen.update(sources)
        if waiting:
            yield None


def _options(op: OpIr) -> str:
    """All of an op but its tensors. As text, a NaN equals itself and ``0.0`` differs from ``-0.0``."""
    schema = schema_of(type(op))
    return repr(
        [
            (field.name, len(value) if field.role is Role.INPUTS else ... if type(value) is TensorIr else value)
            for field, value in zip(schema.fields, schema.values(op), strict=True)
            if field.role not in WRITES
        ]
    )


class Matching:
    """Two graphs, aligned.

    Attributes:
        inputs: The name in ``b`` of each input of ``a`` that it has.
        pairs: The indices of the ops that both have, in order.
        moved: The index in ``a`` of each op that ``b`` has unchanged, but at another place, by its index there.
        constants: The names of the constants that correspond. ``same_source`` adds to them.
    """

    def __init__(self, a: Graph, b: Graph) -> None:
        self.inputs = paired_names(a.inputs, b.inputs)
        self.a, self.b = Side(a, b, self.inputs), Side(b, a, {})
        self.constants: dict[tuple[str, str], None] = {}
        self.pairs: list[tuple[int, int]] = []
        self._old, self._new = self.a.features(), self.b.features()
        self._set_pairs(align(self._old, self._new, _WEIGHTS))
        if len(self.pairs) < max(len(a.ops), len(b.ops)):
            self._realign()
        self.moved = self._find_moves()
        self.constants = {(name, name): None for name in a.constants if name in b.constants and not is_numbered(name)}

    def is_unchanged(self, i: int, j: int) -> bool:
        """A fast check of a pair. If it fails, the ops may still differ only by an op inserted before them."""
        old, new = self.a.graph.ops[i].inputs, self.b.graph.ops[j].inputs
        return self._old[i][:3] == self._new[j][:3] and all(map(self.same_source, old, new))

    def same_source(self, old: TensorIr, new: TensorIr) -> bool:
        """Whether two operands are the same tensor, ignoring ops in between that only one graph has."""
        if old.id in self.a.labels and new.id in self.b.labels:
            return self._is_pair(old.id, new.id, by_position=True)
        if old.id not in self.a.labels and new.id not in self.b.labels:
            return True
        candidates = [(x, y) for x in self.a.sources_of(old) for y in self.b.sources_of(new)]
        return any(
            x is None or y is None or self._is_pair(x, y, by_position=by_position)
            for by_position in (False, True)
            for x, y in candidates
        )

    def pair_unread_constants(self) -> None:
        """Pairs the unnamed constants that no op or output has led to, if they hold the same bytes."""
        waiting: dict[Hashable, collections.deque[str]] = collections.defaultdict(collections.deque)
        for label, name in self.a.unread_constants({old for old, _ in self.constants}):
            waiting[label].append(name)
        for label, name in self.b.unread_constants({new for _, new in self.constants}):
            if waiting[label]:
                self.constants[waiting[label].popleft(), name] = None

    def _is_pair(self, old: int, new: int, *, by_position: bool) -> bool:
        """With ``by_position``, constants that are not paired by name are paired even if their values differ."""
        same = self.a.labels[old] == self.b.labels[new]
        if old in self.a.unnamed and new in self.b.unnamed and (same or by_position):
            self.constants[self.a.constants[old], self.b.constants[new]] = None
            return True
        return same

    def _set_pairs(self, pairs: list[tuple[int, int]]) -> None:
        for side in (self.a, self.b):
            side.labels = {handle: label for handle, label in side.labels.items() if handle not in side.producers}
        self.pairs = pairs
        for i, j in pairs:
            self._join(i, j)

    def _realign(self) -> None:
        """In a run of identical ops, only their consumers tell which one is new. Aligns again with hints from those."""
        old: list[Features] = [(*features, None) for features in self._old]
        new: list[Features] = [(*features, None) for features in self._new]
        hints = self._hints()
        best, fewest = self.pairs, len(hints) - 2 * len(self.pairs)
        for _ in range(_RETRIES):
            if not hints:
                break
            for hint in hints:
                for hinted, index in zip((old, new), hint, strict=True):
                    if index is not None:
                        hinted[index] = (*hinted[index][:-1], hint)
            self._set_pairs(align(old, new, (*_WEIGHTS, _HINT_WEIGHT)))
            hints = self._hints()
            if (lines := len(hints) - 2 * len(self.pairs)) < fewest:
                best, fewest = self.pairs, lines
        if best is not self.pairs:
            self._set_pairs(best)

    def _hints(self) -> list[tuple[int | None, int | None]]:
        """The ops that should be paired (or, with None, unpaired) so that every pair reads the same tensors."""
        a, b = self.a, self.b
        return [
            (a.producers.get(old.id, [None])[0], b.producers.get(new.id, [None])[0])
            for i, j in self.pairs
            for old, new in zip(a.graph.ops[i].inputs, b.graph.ops[j].inputs, strict=False)
            if (old.id in a.producers or new.id in b.producers) and not self.same_source(old, new)
        ]

    def _join(self, i: int, j: int) -> None:
        for side, index in ((self.a, i), (self.b, j)):
            for slot, tensor in enumerate(side.graph.ops[index].outputs):
                side.labels[tensor.id] = i, slot

    def _find_moves(self) -> dict[int, int]:
        """Goes through the unpaired ops of ``b`` in order, so that a move can follow from an earlier one."""
        old = sorted(set(range(len(self._old))).difference(i for i, _ in self.pairs))
        new = sorted(set(range(len(self._new))).difference(j for _, j in self.pairs))
        readers = collections.defaultdict(list)
        for i in old:
            for handle in {tensor.id for tensor in self.a.graph.ops[i].inputs}:
                readers[handle].append(i)
        offered: dict[Hashable, collections.deque[int]] = collections.defaultdict(collections.deque)

        def offer(indices: Iterable[int]) -> None:
            for i in indices:
                if key := _identity(self.a, self._old, i):
                    offered[key].append(i)

        offer(old)
        moved = {}
        for j in new:
            if candidates := offered.get(_identity(self.b, self._new, j)):
                moved[j] = i = candidates.popleft()
                self._join(i, j)
                offer({reader for tensor in self.a.graph.ops[i].outputs for reader in readers[tensor.id]})
        return moved


def _identity(side: Side, features: Sequence[Features], index: int) -> Hashable:
    """What an op computes, if all that it reads is known to both graphs."""
    sources = tuple([side.labels.get(tensor.id) for tensor in side.graph.ops[index].inputs])
    return None if None in sources else (features[index][:3], sources)
