"""A recorded computation."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import attrs
import numpy as np

from ir.dtype import Array, DType
from ir.errors import check_type
from ir.op import OpIr
from ir.tensor import Shape, TensorIr
from ir.tree import LEAF, Tree


class Source(Protocol):
    """Data that lies elsewhere until it is needed: in a mapped file, or on a runner."""

    def read(self) -> Array: ...


@attrs.frozen(eq=False)
class Constant:
    """A handle whose value belongs to the graph."""

    ir: TensorIr
    source: Array | Source = attrs.field(repr=False)

    @property
    def shape(self) -> Shape:
        return self.ir.shape

    @property
    def dtype(self) -> DType:
        return self.ir.dtype

    @property
    def nbytes(self) -> int:
        return self.ir.nbytes

    def numpy(self) -> Array:
        """The value, read-only."""
        view = (self.source if isinstance(self.source, np.ndarray) else self.source.read()).view()
        view.flags.writeable = False
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return NotImplemented
        return self.ir == other.ir and self.numpy().tobytes() == other.numpy().tobytes()


def _as_tuple(ops: Iterable[OpIr]) -> tuple[OpIr, ...]:
    return tuple(ops)


def _flat_parameters(graph: "Graph") -> Tree:
    return Tree.flat("dict", tuple(graph.inputs))


def _flat_result(graph: "Graph") -> Tree:
    return LEAF if len(graph.outputs) == 1 else Tree.flat("dict", tuple(graph.outputs))


@attrs.frozen(repr=False)
class Graph:
    """Ops in the order in which they were recorded, with the named tensors that go in and come out.

    Attributes:
        parameters: How a caller's arguments nest around the inputs: a dict with an entry for each parameter.
        result: How the outputs nest.
        expected: For a recording, the values that outputs had when the program read them.
        defaults: For a reproducer, the values that inputs take if a replay is given none.
        max_memory: The most bytes that running it in this process may take. A loaded graph has such a limit.
    """

    ops: tuple[OpIr, ...] = attrs.field(converter=_as_tuple)
    inputs: Mapping[str, TensorIr]
    outputs: Mapping[str, TensorIr]
    constants: Mapping[str, Constant] = attrs.field(factory=dict)
    parameters: Tree = attrs.field(default=attrs.Factory(_flat_parameters, takes_self=True), kw_only=True)
    result: Tree = attrs.field(default=attrs.Factory(_flat_result, takes_self=True), kw_only=True)
    expected: Mapping[str, Constant] = attrs.field(factory=dict, kw_only=True)
    defaults: Mapping[str, Constant] = attrs.field(factory=dict, kw_only=True)
    max_memory: int | None = attrs.field(default=None, kw_only=True, eq=False)

    def save(self, path: str | os.PathLike[str], *, origins: bool = True) -> None:
        """Writes the graph to ``path``. What was there stays until the new file is whole."""
        from ir.codec.files import save

        save(self, path, origins=origins)

    def __str__(self) -> str:
        from ir.text import Printer

        printer = Printer(self)
        return "\n".join([printer.header(), *(f"  {printer.line(op)}" for op in self.ops)])

    def __repr__(self) -> str:
        return f"<Graph of {len(self.ops)} ops: {list(self.inputs)} -> {list(self.outputs)}>"


def check_graph(caller: str, graph: object) -> None:
    check_type(graph, Graph, f"{caller} takes a Graph, from capture or ir.load")
