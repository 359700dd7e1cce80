"""Proposes pairs of tensors that may be the same in two streams. Their values decide later."""

import collections
from collections.abc import Iterator
from typing import Any

import attrs

import ir
from ir import OpIr, TensorIr
from ir.op import schema_of
from ir.ops.conv import Conv
from ir.ops.conv_transpose import ConvTranspose
from ir.unknown import StandIn
from router.tools.matching import is_numbered
from router.tools.recorded import reads_of
from router.tools.selection import origin_of
from router.tools.streams.counterparts import counterparts
from router.tools.streams.stream import Stream, module_of


@attrs.define
class Pair:
    """A tensor of each stream.

    Attributes:
        ops: The positions of the aligned ops that make or read them.
        is_certain: Whether the two must be equal. Others may just look alike, as ``q @ k`` and ``(s * q) @ k`` do.
        is_result: Whether they are results of the program.
    """

    tensors: tuple[TensorIr, TensorIr]
    ops: tuple[int, int]
    is_certain: bool = False
    is_result: bool = False


class Pairing:
    """Aligns the ops that compute, and pairs what they read and make.

    Attributes:
        data: The pairs of operands that are both data, each at its first use.
        folds: For aligned layers of which only one is followed by a batch norm: their positions, the stream
            (0 or 1) that has the norm, and its position.
        lone_outputs: The names, in each stream, of the outputs that have no partner.
    """

    def __init__(self, a: Stream, b: Stream) -> None:
        self._streams = self._a, self._b = a, b
        self._pairs: dict[tuple[int, int], Pair] = {}
        self.data: dict[tuple[int, int], Pair] = {}
        self.folds: list[tuple[tuple[int, int], int, int]] = []
        self.lone_outputs: tuple[list[str], list[str]] = [], []
        self._stored_views = [
            {stream.view(value.ir).base.id: value.ir for value in reversed(list(stream.graph.stored.values()))}
            for stream in (a, b)
        ]
        for i, j in counterparts(a, b):
            self._pair_ops(i, j)
        self._pair_vectors()
        self._pair_labels()
        self._pair_outputs()

    @property
    def pairs(self) -> list[Pair]:
        return list(self._pairs.values())

    def _pair_ops(self, i: int, j: int) -> None:
        a, b = self._streams
        ops = x, y = a.ops[i], b.ops[j]
        ends = _last_merged(a, i, b, j), _last_merged(b, j, a, i)
        norms = [side for side in (0, 1) if type(self._streams[side].ops[ends[side]]) is ir.BatchNormOpIr]
        if is_folded := len(norms) == 1:
            self.folds.append(((i, j), norms[0], ends[norms[0]]))
        is_same_layer = (weight := a.fingerprint(x)) is not None and weight == b.fingerprint(y)
        is_same_line = bool(origin_of(x).file) and origin_of(x) == origin_of(y)
        for position, (old, new) in enumerate(zip(*map(_operands, ops), strict=False)):
            if not _fit(old, new) or (is_folded and position):
                continue
            if a.data_name(old) and b.data_name(new):
                bases = a.view(old).base.id, b.view(new).base.id
                self.data.setdefault(bases, Pair((old, new), (i, j), is_same_line))
            else:
                enters = is_same_line and _enters(a, x, old) and _enters(b, y, new)
                is_bias = position == 2  # One side may have merged two, as an LSTM's kernel does.
                self._add(old, new, (i, j), is_certain=(is_same_layer and not is_bias) or enters)
        for old, new in zip(a.ops[ends[0]].outputs, b.ops[ends[1]].outputs, strict=False):
            if _fit(old, new):
                # A norm's unused mean may be mere noise.
                is_last = not (a.readers[old.id] or b.readers[new.id] or isinstance(x, ir.MeanOpIr))
                self._add(old, new, ends, is_certain=is_last and is_same_line)
                old, new = self._stored_views[0].get(old.id, old), self._stored_views[1].get(new.id, new)
                if _fit(old, new) and a.view(old).reordering == b.view(new).reordering:
                    self._add(old, new, ends, exactly=True)

    def _add(
        self, old: TensorIr, new: TensorIr, ops: tuple[int, int], *, is_certain: bool = False, exactly: bool = False
    ) -> Pair:
        """Unless ``exactly``, a pair of bases stands for the pairs of their like views."""
        views = self._a.view(old), self._b.view(new)
        if not exactly and views[0].reordering == views[1].reordering:
            old, new = views[0].base, views[1].base
        pair = self._pairs.setdefault((old.id, new.id), Pair((old, new), ops))
        pair.is_certain |= is_certain
        return pair

    def _add_ends(self, old: TensorIr, new: TensorIr, *, is_result: bool) -> None:
        a, b = self._streams
        if old.id in a.producers and new.id in b.producers:
            ops = a.producers[old.id], b.producers[new.id]
            self._add(old, new, ops, is_certain=True, exactly=True).is_result |= is_result
        elif a.ops and b.ops:
            self._add(old, new, (len(a.ops) - 1, len(b.ops) - 1), is_certain=True, exactly=True)

    def _pair_vectors(self) -> None:
        """Pairs parameters by name where their ops differ, as those of a norm that one side has decomposed."""
        a, b = self._streams
        folded = {ops[0] for ops, _, _ in self.folds}
        for name, old in a.graph.constants.items():
            new = b.graph.constants.get(name)
            if new and "." in name and not is_numbered(name) and old.ir.ndim == 1 and _fit(old.ir, new.ir):
                ours, theirs = a.readers[old.ir.id], b.readers[new.ir.id]
                if ours and theirs and ours[0] not in folded:
                    self.data.setdefault((old.ir.id, new.ir.id), Pair((old.ir, new.ir), (ours[0], theirs[0])))

    def _pair_labels(self) -> None:
        old, new = map(_labelled, self._streams)
        for label, ours in old.items():
            if len(theirs := new.get(label, [])) == len(ours) and all(map(_fit, ours, theirs)):
                for tensors in zip(ours, theirs, strict=True):
                    self._add_ends(*tensors, is_result=False)

    def _pair_outputs(self) -> None:
        a, b = self._streams
        old, new = dict(a.graph.outputs), dict(b.graph.outputs)
        if a.is_recording == b.is_recording:
            for name in [name for name in old if name in new and not name.startswith("output.")]:
                if _fit(old[name], new[name]):
                    self._add_ends(old.pop(name), new.pop(name), is_result=not a.is_recording)
            if len(old) == len(new) and all(map(_fit, old.values(), new.values())):
                for tensors in zip(old.values(), new.values(), strict=True):
                    self._add_ends(*tensors, is_result=True)
                return
        for side, outputs in enumerate((old, new)):
            if not self._streams[side].is_recording:  # What a program happens to read need not be in the other.
                self.lone_outputs[side].extend(
                    name for name, out in outputs.items() if not self._pair_output(side, out)
                )

    def _pair_output(self, side: int, output: TensorIr) -> bool:
        """Takes the partner that the alignment gave it, or else the other's last result of its shape that has none."""
        own, other = self._streams[side], self._streams[1 - side]
        handles = output.id, own.view(output).base.id
        if found := [pair for pair in self._pairs.values() if pair.tensors[side].id in handles]:
            found[-1].is_certain = found[-1].is_result = True
            return True
        taken = {pair.tensors[1 - side].id for pair in self._pairs.values()}
        for tensor in reversed(list(other.results() if other.is_recording else other.graph.outputs.values())):
            if tensor.shape == output.shape and _fit(tensor, output) and other.view(tensor).base.id not in taken:
                self._add_ends(*((tensor, output) if side else (output, tensor)), is_result=True)
                return True
        return False


def _operands(op: OpIr) -> Iterator[Any]:
    """With absent operands and scalars, so that positions agree."""
    for operand in reads_of(op) if isinstance(op, StandIn) else schema_of(type(op)).operands(op):
        yield from operand if isinstance(operand, tuple) else [operand]


def _fit(old: object, new: object) -> bool:
    if not isinstance(old, TensorIr) or not isinstance(new, TensorIr):
        return False
    return old.size == new.size and old.dtype.is_float == new.dtype.is_float


def _last_merged(stream: Stream, index: int, other: Stream, other_index: int) -> int:
    """The position of a batch norm or a bias's addition after a layer, if the other has merged it; or the layer's."""
    op = stream.ops[index]
    if isinstance(op, Conv | ConvTranspose | ir.LinearOpIr | ir.MatmulOpIr):
        norm, add = _sole_reader(stream, index, ir.BatchNormOpIr), _sole_reader(stream, index, ir.AddOpIr)
        if norm and not _sole_reader(other, other_index, ir.BatchNormOpIr):
            return norm
        lacks_bias = len(op.inputs) < len(other.ops[other_index].inputs)
        if add and lacks_bias and any(map(stream.data_name, stream.ops[add].inputs)):
            return add
    return index


def _sole_reader(stream: Stream, index: int, kind: type[OpIr]) -> int | None:
    readers = stream.readers[stream.ops[index].outputs[0].id]
    return readers[0] if len(readers) == 1 and isinstance(stream.ops[readers[0]], kind) else None


def _enters(stream: Stream, reader: OpIr, operand: TensorIr) -> bool:
    """Whether the operand comes from another module."""
    producer = stream.producer(stream.view(operand).base)
    return producer is not None and module_of(producer) != module_of(reader)


def _labelled(stream: Stream) -> dict[tuple[str, int], list[TensorIr]]:
    """The stored outputs of modules and gradients of parameters, by label and step."""
    found = collections.defaultdict(list)
    for value in stream.graph.stored.values():
        if value.label and value.dtype.is_float and (producer := stream.producer(value.ir)):
            found[value.label, origin_of(producer).step].append(value.ir)
    return found
