"""The stream of a recording, as values that ops make of other values."""

import itertools
from collections.abc import Hashable, Sequence

import attrs
import xxhash

from ir import DType, Graph, Origin, TensorIr
from ir.codec.records import little_endian
from ir.dtype import Array
from ir.lru import LruCache
from ir.unknown import stand_in_class
from runners.recording_file import RecordingFile

_SMALL_BYTES = 4096


@attrs.define(eq=False)
class Value:
    """An immutable tensor of the stream. The id of its handle is its number in the file."""

    handle: TensorIr
    is_constant: bool = False
    is_stored: bool = False
    is_read: bool = False


class Stream:
    """It keeps nothing of a value that its caller has dropped, so its memory does not grow with the run."""

    def __init__(self, file: RecordingFile) -> None:
        self.file = file
        self._by_contents = LruCache[Hashable, Value](1024)

    def constant(self, array: Array, name: str | None = None, kind: str = "data") -> Value:
        """Data that is large and has no name is stored once, however often the program makes a tensor of it."""
        if name or array.nbytes < _SMALL_BYTES:
            return self._new_constant(array, name, kind)
        return self._shared_constant(array, kind)

    def apply(self, graph: Graph, inputs: Sequence[Value], origin: Origin) -> list[Value]:
        """Adds the ops of ``graph``, and returns its outputs."""
        given = [*inputs, *(self._shared_constant(value.numpy(), "constant") for value in graph.constants.values())]
        known = {value.handle.id: value for value in given}
        numbers = self.file.writer.inline(graph, [value.handle.id for value in given], origin)
        return [
            known.setdefault(number, Value(TensorIr(number, out.shape, out.dtype)))
            for number, out in zip(numbers, graph.outputs.values(), strict=True)
        ]

    def stand_in(self, name: str, operands: Sequence[Value], results: Sequence[Array], origin: Origin) -> list[Value]:
        """Adds an op that has no rule, with the results that PyTorch gave."""
        stored = [self.constant(array, kind=name) for array in results]
        reads, given = (tuple(value.handle for value in values) for values in (operands, stored))
        outs = tuple(TensorIr(-1 - place, one.shape, one.dtype) for place, one in enumerate(given))
        inputs, outputs = (dict(zip(map(str, itertools.count()), side, strict=False)) for side in (reads + given, outs))
        values = self.apply(
            Graph([stand_in_class(name)(reads, given, outs)], inputs, outputs), [*operands, *stored], origin
        )
        return [attrs.evolve(value, is_stored=True) for value in values]

    def _new_constant(self, array: Array, name: str | None, kind: str) -> Value:
        handle = TensorIr(0, array.shape, DType.of(array.dtype))
        self.file.constant(name, handle, array, kind)
        return Value(attrs.evolve(handle, id=self.file.writer.numbers[0]), is_constant=True, is_stored=True)

    def _shared_constant(self, array: Array, kind: str) -> Value:
        key = (array.shape, array.dtype, xxhash.xxh3_128_digest(little_endian(array)))
        if not (value := self._by_contents.lookup(key)):
            self._by_contents.store(key, value := self._new_constant(array, None, kind))
        return value
