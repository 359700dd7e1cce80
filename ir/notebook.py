"""The HTML that a notebook shows for a graph."""

import html
from collections.abc import Callable, Sequence
from typing import Any

from ir.dim import described
from ir.graph_data import GraphData, all_dims
from ir.text import Printer, format_bytes, printable

MAX_LINES = 50
MAX_COLUMNS = 300


def graph_html(graph: GraphData) -> str:
    """A collapsible section for each part of the graph. Its size is bounded, and no constant's value is read."""
    printer = Printer(graph)

    def named(name: str, tensor: object) -> str:
        return f"{printable(name)}: {tensor}"

    inputs = [named(name, tensor) for name, tensor in graph.inputs.items()]
    sizes = [*map(described, all_dims(graph).values()), *map(str, graph.conditions)]
    weights = {name: constant for name, constant in graph.constants.items() if name not in graph.state}
    constants = [named(name, constant.ir) for name, constant in weights.items()]
    state = [f"{named(name, tensor)}, next {printer.name(tensor)}" for name, tensor in graph.state.items()]
    outputs = [f"{named(name, tensor)} = {printer.name(tensor)}" for name, tensor in graph.outputs.items()]
    size = format_bytes(sum(constant.nbytes for constant in weights.values()))
    sections = [
        _section(f"inputs ({len(inputs):,})", inputs),
        _section(f"named sizes ({len(all_dims(graph)):,})", sizes) if sizes else "",
        _section(f"state ({len(state):,})", state) if state else "",
        _section(f"constants ({len(constants):,}; {size})", constants, is_open=False),
        _section(f"ops ({len(graph.ops):,})", graph.ops, printer.line),
        _section(f"outputs ({len(outputs):,})", outputs),
    ]
    return f"<div><strong>Graph</strong>{''.join(sections)}</div>"


def _section(title: str, items: Sequence[Any], describe: Callable[[Any], str] = str, *, is_open: bool = True) -> str:
    """One line for each item, or for the first and last few of too many."""
    omitted, half = len(items) - MAX_LINES, MAX_LINES // 2
    if omitted > 0:
        lines = [*map(describe, items[:half]), f"... {omitted:,} more ...", *map(describe, items[-half:])]
    else:
        lines = list(map(describe, items))
    text = html.escape("\n".join(line[:MAX_COLUMNS] + "..." * (len(line) > MAX_COLUMNS) for line in lines))
    return f"<details{' open' * is_open}><summary>{title}</summary><pre>{text}</pre></details>"
