"""A graph in Graphviz's DOT language."""

import itertools
from collections.abc import Iterator, Sequence

import ir
from ir.dim import described
from ir.graph_data import all_dims
from ir.state import with_explicit_state
from ir.text import Printer, printable
from router.tools.selection import select_ops

__all__ = ["to_dot"]

_MAX_DEPTH = 32  # Deeper scopes share a cluster: Graphviz's parser has a bounded stack.
_MAX_LINE = 200  # It also refuses a very long string, or a very wide node.


def to_dot(
    graph: ir.Graph,
    *,
    names: Sequence[str] = (),
    scopes: Sequence[str] = (),
    step: int | None = None,
    backward: bool | None = None,
) -> str:
    """Return DOT text with a node for each op, input and output, and a cluster for each scope.

    The keywords choose the ops to draw, as for `select_ops`. No weight is read. Each state is drawn as an input,
    and its next value as an output.
    """
    graph = with_explicit_state(graph)
    sizes = [*map(described, all_dims(graph).values()), *map(str, graph.conditions)]
    ops = list(select_ops(graph, names=names, scopes=scopes, step=step, backward=backward))
    lines = [
        "digraph opstream {",
        '  graph [fontname="Helvetica", fontsize=11, labeljust=l, style=rounded, color=gray60];',
        '  node [fontname="Helvetica", fontsize=11, shape=box, style=rounded];',
        "  edge [color=gray40, arrowsize=0.7];",
        *([f"  sizes [label={_quoted(*sizes)}, shape=plaintext];"] if sizes else []),
        *_op_nodes(graph, ops),
        *_ports_and_edges(graph, ops, whole=len(ops) == len(graph.ops)),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _op_nodes(graph: ir.Graph, ops: Sequence[tuple[int, ir.OpIr]]) -> Iterator[str]:
    printer, clusters = Printer(graph), itertools.count()
    paths = {index: op.origin.scope.split("/", _MAX_DEPTH) for index, op in ops if op.origin and op.origin.scope}
    inside: list[str] = []
    for index, op in sorted(ops, key=lambda entry: paths.get(entry[0], [])):
        path = paths.get(index, [])
        while inside != path[: len(inside)]:
            yield f"{'  ' * len(inside)}}}"
            inside.pop()
        for name in path[len(inside) :]:
            inside.append(name)
            yield f"{'  ' * len(inside)}subgraph cluster_{next(clusters)} {{ label={_quoted(name)};"
        label = _quoted(op.name, ", ".join(map(str, op.outputs)))
        yield f"{'  ' * len(inside)}  op{index} [label={label}, tooltip={_quoted(printer.call(op))}];"
    for depth in range(len(inside), 0, -1):
        yield f"{'  ' * depth}}}"


def _ports_and_edges(graph: ir.Graph, ops: Sequence[tuple[int, ir.OpIr]], *, whole: bool) -> Iterator[str]:
    """For a part of the graph, only the inputs and outputs that it touches are drawn."""
    read = {tensor.id for _, op in ops for tensor in op.inputs}
    producers = {tensor.id: f"op{index}" for index, op in ops for tensor in op.outputs}
    for place, (name, tensor) in enumerate(graph.inputs.items()):
        if whole or tensor.id in read:
            producers[tensor.id] = f"in{place}"
            yield f"  in{place} [label={_quoted(name, str(tensor))}, shape=ellipse];"
    for index, op in ops:
        for source in dict.fromkeys(producers[tensor.id] for tensor in op.inputs if tensor.id in producers):
            yield f"  {source} -> op{index};"
    for place, (name, tensor) in enumerate(graph.outputs.items()):
        if whole or tensor.id in producers:
            yield f"  out{place} [label={_quoted(name, str(tensor))}, shape=ellipse];"
        if tensor.id in producers:
            yield f"  {producers[tensor.id]} -> out{place};"


def _quoted(*lines: str) -> str:
    """A DOT string that shows `lines` as they are. Graphviz reads escapes such as `\\N` in it, and entities too."""
    shown = (line if len(line) <= _MAX_LINE else f"{line[:_MAX_LINE]}..." for line in map(printable, lines))
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(escaped) + '"'
