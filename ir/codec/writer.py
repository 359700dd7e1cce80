"""Writes a graph as records."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

from ir.codec.frames import FrameWriter
from ir.codec.op_types import Record, tensor_record
from ir.codec.records import RecordWriter
from ir.dim import Condition, Dim, dims_in
from ir.dtype import Array
from ir.graph_data import GraphData, all_dims
from ir.op import OpIr
from ir.origin import Origin, within
from ir.readings import defined_dims
from ir.tensor import TensorIr
from ir.tree import Tree
from ir.verify import verify


class GraphWriter:
    """Writes a graph piece by piece, numbering handles in the order in which they appear."""

    def __init__(self, records: RecordWriter) -> None:
        self._records = records
        self.numbers: dict[int, int] = {}
        self._count = 0

    def declare(self, kind: str, name: str, tensor: TensorIr) -> None:
        """Adds a named tensor that no op produces."""
        self._records.add(kind, name, tensor_record(tensor, self._define(tensor)))

    def constant(self, name: str, tensor: TensorIr, value: Array) -> None:
        self.declare("constant", name, tensor)
        self._records.tensor(value)

    def op(self, op: OpIr, origin: Origin | None = None) -> None:
        for tensor in op.outputs:
            self._define(tensor)
        self._records.op(op, self.numbers.__getitem__, origin)

    def inline(self, graph: GraphData, given: Sequence[int], origin: Origin | None = None) -> list[int]:
        """Adds a graph's ops, given the numbers of its inputs and then its constants. Returns those of its outputs.

        Args:
            origin: Replaces that of each op. An op's own scope is then inside the scope of ``origin``.
        """
        outer, tensors = self.numbers, [*graph.inputs.values(), *(value.ir for value in graph.constants.values())]
        self.numbers = {tensor.id: number for tensor, number in zip(tensors, given, strict=True)}
        for op in graph.ops:
            self.op(op, within(origin, op.origin.scope) if origin and op.origin and op.origin.scope else origin)
        inner, self.numbers = self.numbers, outer
        return [inner[tensor.id] for tensor in graph.outputs.values()]

    def output(self, name: str, number: int, expected: Array | None = None) -> None:
        self._records.add("output", name, number, expected is not None)
        if expected is not None:
            self._records.tensor(expected)

    def value(self, number: int, value: Array, label: str) -> None:
        """Adds a stored value, which needs format 2."""
        self._records.add("value", number, label)
        self._records.tensor(value)

    def _define(self, tensor: TensorIr) -> int:
        self.numbers[tensor.id] = self._count
        self._count += 1
        return self._count - 1


def write_stream(graph: GraphData, file: BinaryIO, *, origins: bool) -> None:
    """Verifies the graph, and writes a complete stream that holds it."""
    verify(graph)
    records = RecordWriter(
        FrameWriter(file.write, 2 if all_dims(graph) or graph.stored or graph.state else 1), origins=origins
    )
    write_graph(graph, records)
    records.end()


def write_graph(graph: GraphData, records: RecordWriter) -> None:
    """Writes each constant just before its first use, so that any prefix of the stream is a graph too."""
    writer = GraphWriter(records)
    unwritten = {constant.ir.id: name for name, constant in graph.constants.items()}
    stored = dict(graph.stored)

    def write_constant(handle: int) -> None:
        name = unwritten.pop(handle)
        writer.constant(name, graph.constants[name].ir, graph.constants[name].numpy())

    def write_values(handles: Iterable[int]) -> None:
        for handle in handles:
            if value := stored.pop(handle, None):
                writer.value(writer.numbers[handle], value.numpy(), value.label)

    for name, tensor in graph.inputs.items():
        writer.declare("input", name, tensor)
        if name in graph.defaults:
            records.add("default", name)
            records.tensor(graph.defaults[name].numpy())
    records.add("parameters", _tree_record(graph.parameters))
    known = graph.dims
    waiting = _write_conditions(graph.conditions, known, records)
    for op in graph.ops:
        for tensor in op.inputs:
            if tensor.id in unwritten:
                write_constant(tensor.id)
        writer.op(op)
        write_values(tensor.id for tensor in op.outputs)
        if waiting and (defined := defined_dims([op], known)):
            known |= defined
            waiting = _write_conditions(waiting, known, records)
    for handle in list(unwritten):
        write_constant(handle)
    write_values(list(stored))
    for name, tensor in graph.state.items():
        records.add("state", name, writer.numbers[tensor.id])
    for name, tensor in graph.outputs.items():
        expected = graph.expected[name].numpy() if name in graph.expected else None
        writer.output(name, writer.numbers[tensor.id], expected)
    records.add("result", _tree_record(graph.result))


def _write_conditions(conditions: Iterable[Condition], known: dict[str, Dim], records: RecordWriter) -> list[Condition]:
    """Writes those whose sizes are all known, and returns the others."""
    waiting = []
    for condition in conditions:
        if dims_in(condition).keys() <= known.keys():
            records.condition(condition)
        else:
            waiting.append(condition)
    return waiting


def _tree_record(tree: Tree) -> Record:
    return (tree.kind, tree.keys, [_tree_record(child) for child in tree.children])
