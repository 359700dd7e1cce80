"""`opstream inspect`: what a stream holds."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs
import click

import ir
from ir.graph_data import all_dims
from ir.tensor import Scalar
from ir.text import Printer, format_bytes, format_count
from router.cli import options
from router.cli.failures import BadInputError, warn
from router.cli.jsonform import print_json, tensor_json
from router.cli.outputs import port_rows, size_rows, sizes_json
from router.cli.streams import open_graph
from router.cli.terminal import print_lines, print_table
from router.concrete import shape_flags
from router.tools.dot import to_dot
from router.tools.selection import select_ops, why_none
from router.tools.summary import Summary, flops_of, format_cost, origin_json, summarize

_MAX_IN_HEADER = 24


@click.command("inspect")
@options.file
@click.option("--ops", "list_ops", is_flag=True, help="List the ops one by one.")
@click.option("--dot", is_flag=True, help="Print the graph for Graphviz.")
@click.option("--op", "names", multiple=True, metavar="GLOB", help="Only ops with such a name, as in 'conv*'.")
@options.scopes
@options.step
@options.backward
@options.recover
@options.as_json
def command(
    file: Path,
    list_ops: bool,
    dot: bool,
    names: Sequence[str],
    scopes: Sequence[str],
    step: int | None,
    backward: bool | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Summarise a stream, or list its ops.

    Nothing is run, and only --recover reads weights. --op and --scope may be repeated. The filters choose the ops
    that are listed and counted, while constants, stored values and peak memory stay those of the whole graph.
    """
    if dot and (list_ops or as_json):
        raise BadInputError("--dot is an output format of its own: leave out --ops and --json")
    graph = open_graph(file, recover=recover)
    filters: dict[str, Any] = {"names": names, "scopes": scopes, "step": step, "backward": backward}
    chosen = list(select_ops(graph, **filters))
    if graph.ops and not chosen:
        warn(why_none(graph, scopes, step, backward))

    if dot:
        click.echo(to_dot(graph, **filters).encode(), nl=False)  # DOT is UTF-8 in any locale.
    elif as_json:
        report = _summary_json(summarize(graph, **filters)) | sizes_json(graph)
        if list_ops:
            report["ops"] = _ops_json(graph, chosen)
        print_json(report)
    elif list_ops:
        printer = Printer(graph)
        print_lines([printer.header(most=_MAX_IN_HEADER), *(f"  {' '.join(row)}" for row in size_rows(graph))])
        print_lines(f"  {printer.numbered(index)}" for index, _ in chosen)
        made = {tensor.id for _, op in chosen for tensor in op.outputs}
        updated = (name for name, tensor in graph.state.items() if tensor.id in made or len(chosen) == len(graph.ops))
        print_lines(f"  {printer.update(name)}" for name in updated)
    else:
        _print_summary(summarize(graph, **filters), graph)


def _print_summary(summary: Summary, graph: ir.Graph) -> None:
    all_ops, peak = len(graph.ops), summary.peak_bytes
    facts = [
        *port_rows(graph),
        *size_rows(graph),
        ("ops", f"{all_ops:,}" if summary.op_count == all_ops else f"{summary.op_count:,} of {all_ops:,}"),
        ("FLOPs", format_cost(summary.flops, format_count)),
        ("constants", f"{summary.constant_count:,} ({format_bytes(summary.constant_bytes)})"),
        ("peak memory", "varies" if peak is None else f"{format_bytes(peak)} of inputs and results"),
    ]
    if graph.state:
        size = sum(tensor.nbytes for tensor in graph.state.values())
        facts.insert(-1, ("all state", f"{len(graph.state):,} ({format_bytes(size)})"))
    if summary.step_count:
        facts.append(("steps", f"{summary.step_count:,}"))
    if summary.backward_count:
        facts.append(("backward ops", f"{summary.backward_count:,}"))
    if summary.stored_count:
        facts.append(("stored values", f"{summary.stored_count:,} ({format_bytes(summary.stored_bytes)})"))
    if summary.stand_ins or summary.step_count:
        kinds = ", ".join(f"{count:,} {name}" for name, count in summary.stand_ins.items())
        facts.append(("stand-in ops", f"{sum(summary.stand_ins.values()):,}" + f" ({kinds})" * bool(kinds)))
    print_table(("", ""), facts)
    rows = [(total.name, f"{total.count:,}", format_cost(total.flops, format_count)) for total in summary.totals]
    if not rows:
        return
    print()
    if all_dims(graph):
        print_table(("op", "count", "FLOPs"), rows, right=("count",))
        print_lines(["", f"For the costs as numbers, give the sizes, as in {shape_flags(all_dims(graph))}"])
    else:
        all_flops = summary.flops or 1
        shared = ((*row, f"{(t.flops or 0) / all_flops:.1%}") for row, t in zip(rows, summary.totals, strict=True))
        print_table(("op", "count", "FLOPs", "share"), shared, right=("count", "FLOPs", "share"))


def _summary_json(summary: Summary) -> dict[str, object]:
    return {
        "inputs": [tensor_json(name, tensor) for name, tensor in summary.inputs.items()],
        "outputs": [tensor_json(name, tensor) for name, tensor in summary.outputs.items()],
        "op_count": summary.op_count,
        "op_counts": {total.name: total.count for total in summary.totals},
        "flops": summary.flops,
        "op_flops": {total.name: total.flops for total in summary.totals},
        "constant_count": summary.constant_count,
        "constant_bytes": summary.constant_bytes,
        "peak_bytes": summary.peak_bytes,
        "step_count": summary.step_count,
        "backward_count": summary.backward_count,
        "stored_count": summary.stored_count,
        "stored_bytes": summary.stored_bytes,
        "stand_in_count": sum(summary.stand_ins.values()),
        "stand_ins": summary.stand_ins,
    }


def _ops_json(graph: ir.Graph, ops: Iterable[tuple[int, ir.OpIr]]) -> list[dict[str, object]]:
    printer = Printer(graph)
    return [
        {
            "index": index,
            "name": op.name,
            "inputs": [tensor_json(printer.name(tensor), tensor) for tensor in op.inputs],
            "outputs": [tensor_json(printer.name(tensor), tensor) for tensor in op.outputs],
            "scalars": [value for value in attrs.astuple(op, recurse=False) if isinstance(value, Scalar)],
            "attributes": op.attributes,
            "flops": flops_of(op),
            "origin": origin_json(op),
        }
        for index, op in ops
    ]
