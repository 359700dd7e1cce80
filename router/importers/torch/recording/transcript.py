"""Writes down what a PyTorch program does: its ATen calls, its modules' results, and the values that it reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch

from ir import Origin
from ir.tree import unique_name
from router.importers.rules import Refusal
from router.importers.torch.eager import lower_call, operands_of
from router.importers.torch.recording.effects import Effects, Kind, effects_of
from router.importers.torch.recording.memory import Memory, Place, place_of
from router.importers.torch.recording.models import State
from router.importers.torch.recording.position import is_in_optimizer
from router.importers.torch.recording.stream import Stream, Value
from router.importers.torch.recording.ties import is_our_order

_SEED = torch.uint64  # CUDA's attention hands one to its backward op, whose rule does not read it.


@attrs.define
class Call:
    """An ATen call that is about to run.

    Attributes:
        places: Those of its operands.
        values: By position, the operands that were read before it ran.
    """

    op: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    origin: Origin
    effects: Effects
    places: list[Place | None]
    written: list[torch.Tensor]
    values: dict[int, Value] = attrs.field(factory=dict)


class Transcript:
    def __init__(self, stream: Stream, values: str) -> None:
        self._stream, self._memory = stream, Memory(stream)
        self._keeps_modules, self._keeps_all = values != "read", values == "all"
        self._last: dict[str, Value] = {}

    def before(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], origin: Origin) -> Call:
        """Reads the operands of an op that writes in place, while they are still there."""
        effects = effects_of(op)
        operands, written = operands_of(args, kwargs), effects.written(args, kwargs)
        call = Call(op, args, kwargs, origin, effects, list(map(place_of, operands)), written)
        if written:
            targets = set(map(id, written))
            for position, (place, is_read) in enumerate(zip(call.places, effects.read(args, kwargs), strict=True)):
                if place and is_read:
                    call.values[position] = self._memory.read(place, origin)
                if place and id(operands[position]) in targets:
                    self._memory.prepare(place, origin)
        return call

    def after(self, call: Call, returned: Any) -> None:
        match call.effects.kind:
            case Kind.COMPUTES:
                results, changed = _results(call, returned)
                if changed:
                    self._compute(call, results, changed)
                elif call.op.is_view and (source := call.places[0]):
                    self._memory.view(source)
            case Kind.READS if not is_in_optimizer():  # Adam reads each of its counters at each step.
                self.read(call.args[0], call.origin)
            case Kind.ALLOCATES:
                for place in _places(returned):
                    self._memory.allocate(place)
            case Kind.DRAWS:
                self.forget(returned, call.effects.source)
            case Kind.EXCHANGES:
                self.forget(call.args, call.effects.source)
        for tensor in () if all(call.places) else call.written:
            if not place_of(tensor):
                self._memory.forget_storage(tensor)

    def forget(self, tensors: Any, source: str = "data") -> None:
        """Something that is no op of the stream writes to these."""
        for place in _places(tensors):
            self._memory.forget(place, source)

    def read(self, tensor: torch.Tensor, origin: Origin) -> None:
        """The program has taken the tensor's values out."""
        place = place_of(tensor)
        if place and self._memory.has_seen(place) and not (value := self._memory.read(place, origin)).is_read:
            self._stream.file.output(value.handle.id, place.array())
            value.is_read = True

    def share(self, tensor: torch.Tensor) -> None:
        if place := place_of(tensor):
            self._memory.share(place)

    def keep(self, tensors: Any, label: str, origin: Origin) -> None:
        if self._keeps_modules:
            for place in _places(tensors):
                if self._memory.is_computed(place):
                    self._store(self._memory.read(place, origin), place, label)

    def name(self, state: State, *, is_new: bool = False) -> None:
        """A new model's weights start as constants, even if the recording has seen them being initialised."""
        for name, tensor in state.items():
            if place := place_of(tensor):
                self._memory.name(place, name)
                if is_new:
                    self._memory.forget(place)

    def keep_last(self, state: State, origin: Origin) -> None:
        """Makes outputs of the parameters and buffers that have changed."""
        for name, tensor in state.items() if self._keeps_modules else ():
            place = place_of(tensor)
            if place and self._memory.is_computed(place):
                value = self._memory.read(place, origin)
                if value not in self._last.values():  # Models may share a weight.
                    self._last[name := unique_name(name, self._last)] = value
                    self._stream.file.output(value.handle.id, place.array(), name)

    def _compute(self, call: Call, results: list[Any], changed: dict[int, Place]) -> None:
        try:
            values = self._lowered(call, results)
        except Refusal:
            values = self._stand_in(call, changed)
        written = set(map(id, call.written))
        for position, place in changed.items():
            if not (value := values.get(position)):
                self._memory.forget(place)
                continue
            if id(results[position]) in written:
                self._memory.write(place, value, call.origin)
            else:
                self._memory.create(place, value)
            if self._keeps_modules and call.effects.chooses and results[position].dtype is torch.int64:
                self._store(value, place, "indices")
            elif self._keeps_all:
                self._store(value, place, "")

    def _lowered(self, call: Call, results: list[Any]) -> dict[int, Value]:
        operands = () if all(call.places) else zip(operands_of(call.args, call.kwargs), call.places, strict=True)
        if any(not place and tensor.dtype is not _SEED for tensor, place in operands):
            raise Refusal("a stream cannot hold one of its tensors")
        if call.effects.chooses and not is_our_order(call.op, call.args, call.kwargs, results):
            raise Refusal("PyTorch has put equal elements in another order")
        parts = lower_call(call.op, call.args, call.kwargs, results)
        if not all(call.places[position] for part in parts for position in part.operands):
            raise Refusal("a stream cannot hold a tensor that it reads")
        values: dict[int, Value] = {}
        for part in parts:
            inputs = [self._operand(call, position) for position in part.operands]
            inputs += [self._stream.constant(place.array()) for place in _places([results[one] for one in part.data])]
            values.update(zip(part.results, self._stream.apply(part.graph, inputs, call.origin), strict=True))
        return values

    def _stand_in(self, call: Call, changed: dict[int, Place]) -> dict[int, Value]:
        read = call.effects.read(call.args, call.kwargs)
        operands = [
            self._operand(call, position) for position, place in enumerate(call.places) if place and read[position]
        ]
        arrays = [place.array() for place in changed.values()]
        return dict(zip(changed, self._stream.stand_in(call.effects.name, operands, arrays, call.origin), strict=True))

    def _operand(self, call: Call, position: int) -> Value:
        place = call.places[position]
        assert place
        return call.values.get(position) or self._memory.read(place, call.origin)

    def _store(self, value: Value, place: Place, label: str) -> None:
        if not value.is_stored and place.layout.size:
            self._stream.file.value(value.handle.id, place.array(), label)
            value.is_stored = True


def _places(value: Any) -> list[Place]:
    """Those of the tensors in ``value``, which may be lists, tuples and dicts of them."""
    if isinstance(value, Mapping | tuple | list):
        return [place for item in (value.values() if isinstance(value, Mapping) else value) for place in _places(item)]
    return [place] if isinstance(value, torch.Tensor) and (place := place_of(value)) else []


def _results(call: Call, returned: Any) -> tuple[list[Any], dict[int, Place]]:
    """The results as ``lower_call`` takes them, and the places of those that are not just views of an operand."""
    parts = returned if isinstance(returned, tuple | list) else [returned] * (returned is not None)
    results = [one for part in parts for one in (part if isinstance(part, tuple | list) else [part])]
    written, seen = set(map(id, call.written)), set(map(id, results))
    results += [tensor for tensor in call.written if id(tensor) not in seen]
    storages = {place.storage for place in call.places if place}
    changed = {}
    for position, result in enumerate(results):
        if not isinstance(result, torch.Tensor) or not (place := place_of(result)):
            results[position] = None
        elif id(result) in written or place.storage not in storages:
            changed[position] = place
    return results, changed
