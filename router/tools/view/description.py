"""A graph as the plain data that the page reads. Every text in it is printable.

The page draws one list of items: the inputs, then the ops, then the outputs. Items name tensors, and the outline names
items, by their positions in these lists.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import ir
from ir.schema import READS
from ir.text import Printer, format_bytes, format_count, printable
from router.tools.matching import fields_of
from router.tools.summary import summarize
from router.tools.view.outline import Group, folded, outline

_MAX_UNGROUPED = 4  # More inputs or outputs than this make a group.


def describe(graph: ir.Graph) -> dict[str, object]:
    printer = Printer(graph)
    handles = [
        *graph.inputs.values(),
        *(constant.ir for constant in graph.constants.values()),
        *(tensor for op in graph.ops for tensor in op.inputs + op.outputs),
        *graph.outputs.values(),
    ]
    tensors = {tensor.id: tensor for tensor in handles}
    positions = {handle: place for place, handle in enumerate(tensors)}
    scopes = [printable(op.origin.scope) if op.origin else "" for op in graph.ops]
    inputs = [
        {"kind": "input", "name": printable(name), "reads": [], "makes": [positions[tensor.id]]}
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
            "flops": float(op.flops),
            "scope": scope,
            "place": printable(op.origin.place) if op.origin else "",
        }
        for op, scope in zip(graph.ops, scopes, strict=True)
    ]
    outputs = [
        {"kind": "output", "name": printable(name), "reads": [("", positions[tensor.id])], "makes": []}
        for name, tensor in graph.outputs.items()
    ]
    return {
        "facts": _facts(graph),
        "tensors": [(printer.name(tensor), str(tensor), format_bytes(tensor.nbytes)) for tensor in tensors.values()],
        "items": [*inputs, *ops, *outputs],
        "outline": [
            *_plain(_ports("inputs", len(inputs)), 0),
            *_plain(outline(scopes), len(inputs)),
            *_plain(_ports("outputs", len(outputs)), len(inputs) + len(ops)),
        ],
    }


def _facts(graph: ir.Graph) -> list[tuple[str, str]]:
    summary = summarize(graph)
    return [
        ("ops", f"{summary.op_count:,}"),
        ("FLOPs", format_count(summary.flops)),
        ("constants", format_bytes(summary.constant_bytes)),
        ("peak memory", format_bytes(summary.peak_bytes)),
    ]


def _operands(op: ir.OpIr) -> Iterator[tuple[str, ir.TensorIr]]:
    """Each tensor that `op` reads, with the name of its field."""
    for field, (role, value) in fields_of(op).items():
        if role in READS:
            for operand in value if isinstance(value, tuple) else (value,):
                if isinstance(operand, ir.TensorIr):
                    yield printable(field), operand


def _ports(name: str, count: int) -> Sequence[Group | int]:
    return [Group(name, folded(range(count)))] if count > _MAX_UNGROUPED else range(count)


def _plain(nodes: Sequence[Group | int], first_item: int) -> list[Any]:
    return [
        {"name": node.name, "children": _plain(node.children, first_item)}
        if isinstance(node, Group)
        else first_item + node
        for node in nodes
    ]
