"""A recorded computation."""

import os

import attrs

from ir.binding import bound
from ir.codec.writer import write_stream
from ir.errors import check_type
from ir.files import atomic_write
from ir.graph_data import Constant as Constant  # Pickles may name it here.
from ir.graph_data import GraphData
from ir.notebook import graph_html
from ir.text import Printer


@attrs.frozen(repr=False)
class Graph(GraphData):
    """Ops in the order in which they were recorded, with named inputs and outputs.

    Attributes:
        parameters: The structure of a caller's arguments, whose leaves are the inputs: a dict by parameter name.
        result: The structure of the result, whose leaves are the outputs.
        expected: For a recording, the values that outputs had when the program read them.
        defaults: For a reproducer, the values that inputs take if a replay is given none.
        stored: For a recording of PyTorch, more of the values that ops' results had, by the id of their handle.
        state: The names of the constants that are only start values, each with the handle of its value for the next
            call. ``router.stateful`` replays such a graph.
        conditions: Comparisons of named sizes that must hold, beyond their ranges and what the ops check.
        max_memory: The limit, in bytes, on the memory for running it in this process. A loaded graph has one.
    """

    def with_sizes(self, /, **sizes: int) -> "Graph":
        """The graph with numbers in place of some or all of its named sizes. The two share their weights."""
        return bound(self, sizes)

    def save(self, path: str | os.PathLike[str], *, origins: bool = True) -> None:
        """Writes the graph to ``path``. An existing file is replaced only once the new one is complete."""
        with atomic_write(path) as file:
            write_stream(self, file, origins=origins)

    def __str__(self) -> str:
        printer = Printer(self)
        return "\n  ".join([printer.header(), *map(printer.line, self.ops), *map(printer.update, self.state)])

    def __repr__(self) -> str:
        return f"<Graph of {len(self.ops)} ops: {list(self.inputs)} -> {list(self.outputs)}>"

    def _repr_html_(self) -> str:
        return graph_html(self)


def check_graph(caller: str, graph: object) -> None:
    check_type(graph, Graph, f"{caller} takes a Graph, from capture or ir.load")
