"""A graph as the plain data that the page reads. Every text in it is printable.

The page draws one list of items: the inputs, then the ops, then the outputs. Items name tensors, and the outline names
items, by their positions in these lists.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

import ir
from ir.dim import described, dims_in
from ir.graph_data import all_dims
from ir.op import variant_of
from ir.schema import READS
from ir.state import with_explicit_state
from ir.text import Printer, format_bytes, format_count, printable
from ir.unknown import StandIn
from router.tools.matching import fields_of
from router.tools.selection import origin_of
from router.tools.summary import flops_of, format_cost, summarize
from router.tools.view.outline import Group, Node, folded, outline

_MAX_UNGROUPED = 4  # More inputs or outputs than this make a group.


def tensors_of(graph: ir.Graph) -> dict[int, ir.TensorIr]:
    """Every tensor by its id, in the order of the page's list."""
    handles = [
        *graph.inputs.values(),
        *(constant.ir for constant in graph.constants.values()),
        *(tensor for op in graph.ops for tensor in op.inputs + op.outputs),
        *graph.outputs.values(),
    ]
    return {tensor.id: tensor for tensor in handles}


def describe(graph: ir.Graph) -> dict[str, object]:
    """Each state is an input, and its next value an output."""
    own, graph = graph, with_explicit_state(graph)
    printer, tensors = Printer(graph), tensors_of(graph)
    positions = {handle: place for place, handle in enumerate(tensors)}
    origins = list(map(origin_of, graph.ops))
    labels = {handle: printable(value.label) for handle, value in graph.stored.items()}
    inputs = [
        {"kind": "input", "name": printable(name), "reads": [], "makes": [positions[tensor.id]]}
        | ({} if name in own.inputs else {"state": True})
        for name, tensor in graph.inputs.items()
    ]
    ops = [
        {
            "kind": "op",
            "name": printable(op.name),
            "family": type(op).__module__.removeprefix("ir.ops.") if type(op).__module__.startswith("ir.") else "",
            "reads": [(field, positions[tensor.id]) for field, tensor in _operands(op)],
            "makes": [positions[tensor.id] for tensor in op.outputs],
            "call": printer.call(op),
            "options": [(printable(name), printable(str(value))) for name, value in op.attributes.items()],
            "flops": _flops(op),
            "scope": printable(origin.scope),
            "place": printable(origin.place),
            **_marks(op, origin),
        }
        for op, origin in zip(graph.ops, origins, strict=True)
    ]
    outputs = [
        {"kind": "output", "name": printable(name), "reads": [("", positions[tensor.id])], "makes": []}
        | ({} if name in own.outputs else {"state": True})
        for name, tensor in graph.outputs.items()
    ]
    return {
        "facts": _facts(own),
        "sizes": [*map(described, all_dims(graph).values()), *map(str, graph.conditions)],
        "tensors": [
            (
                printer.name(tensor),
                str(tensor),
                _size(tensor),
                labels.get(handle, ""),
            )
            for handle, tensor in tensors.items()
        ],
        "items": [*inputs, *ops, *outputs],
        "outline": [
            *_plain(_ports("inputs", len(inputs)), 0),
            *_plain(outline(list(map(_without_variant, graph.ops))), len(inputs)),
            *_plain(_ports("outputs", len(outputs)), len(inputs) + len(ops)),
        ],
    }


def _facts(graph: ir.Graph) -> list[tuple[str, str]]:
    summary = summarize(graph)
    return [
        ("ops", f"{summary.op_count:,}"),
        ("FLOPs", "varies" if all_dims(graph) else format_cost(summary.flops, format_count)),
        ("constants", format_bytes(summary.constant_bytes)),
        ("peak memory", format_cost(summary.peak_bytes, format_bytes)),
        *([("state", format_bytes(sum(tensor.nbytes for tensor in graph.state.values())))] if graph.state else []),
    ]


def _size(tensor: ir.TensorIr) -> str:
    """With named sizes it would only repeat the shape."""
    return "" if dims_in(tensor.shape) else format_bytes(tensor.nbytes)


def _flops(op: ir.OpIr) -> float | str:
    """A number, which the page can add up, or else text."""
    return float(flops) if type(flops := flops_of(op)) is int else format_cost(flops, format_count)


def _without_variant(op: ir.OpIr) -> ir.Origin:
    """A last scope step such as ``<hardtanh>`` is no module, and so makes no group."""
    origin = origin_of(op)
    return attrs.evolve(origin, scope=origin.scope.rpartition("/")[0]) if variant_of(op).isidentifier() else origin


def _marks(op: ir.OpIr, origin: ir.Origin) -> dict[str, int]:
    marks = {"step": origin.step, "backward": origin.backward, "standIn": isinstance(op, StandIn)}
    return {name: mark for name, mark in marks.items() if mark}


def _operands(op: ir.OpIr) -> Iterator[tuple[str, ir.TensorIr]]:
    """Each tensor that `op` reads, with the name of its field."""
    for field, (role, value) in fields_of(op).items():
        if role in READS:
            for operand in value if isinstance(value, tuple) else (value,):
                if isinstance(operand, ir.TensorIr):
                    yield printable(field), operand


def _ports(name: str, count: int) -> Sequence[Node]:
    return [Group(name, folded(range(count)))] if count > _MAX_UNGROUPED else range(count)


def _plain(nodes: Sequence[Node], first_item: int) -> list[Any]:
    return [
        {"name": printable(node.name), "kind": node.kind, "children": _plain(node.children, first_item)}
        if isinstance(node, Group)
        else first_item + node
        for node in nodes
    ]
