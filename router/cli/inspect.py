"""`opstream inspect`: what a stream holds."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs
import click

import ir
from ir.tensor import Scalar
from ir.text import Printer, format_bytes, format_count
from router.cli import options
from router.cli.failures import BadInputError, warn
from router.cli.jsonform import print_json, tensor_json
from router.cli.streams import open_graph
from router.cli.terminal import print_lines, print_table
from router.tools.dot import to_dot
from router.tools.selection import select_ops
from router.tools.summary import Summary, origin_json, summarize


@click.command("inspect")
@options.file
@click.option("--ops", "list_ops", is_flag=True, help="List the ops one by one.")
@click.option("--dot", is_flag=True, help="Print the graph for Graphviz.")
@click.option("--op", "names", multiple=True, metavar="GLOB", help="Only ops with such a name, as in 'conv*'.")
@click.option("--scope", "scopes", multiple=True, metavar="GLOB", help="Only ops in or under such a scope.")
@options.recover
@options.as_json
def command(
    file: Path, list_ops: bool, dot: bool, names: Sequence[str], scopes: Sequence[str], recover: bool, as_json: bool
) -> None:
    """Summarise a stream, or list its ops.

    Nothing is run, and only --recover reads weights. --op and --scope may be repeated; they choose the ops that
    are listed and counted, while constants and peak memory stay those of the whole graph.
    """
    if dot and (list_ops or as_json):
        raise BadInputError("--dot is an output format of its own: leave out --ops and --json")
    graph = open_graph(file, recover=recover)
    chosen = list(select_ops(graph, names=names, scopes=scopes))
    if (names or scopes) and not chosen:
        warn(f"none of the {len(graph.ops):,} ops matches")

    if dot:
        click.echo(to_dot(graph, names=names, scopes=scopes).encode(), nl=False)  # DOT is UTF-8 in any locale.
    elif as_json:
        report = _summary_json(summarize(graph, names=names, scopes=scopes))
        if list_ops:
            report["ops"] = _ops_json(graph, chosen)
        print_json(report)
    elif list_ops:
        printer = Printer(graph)
        print_lines([printer.header()])
        print_lines(f"  {printer.line(op)}" for _, op in chosen)
    else:
        _print_summary(summarize(graph, names=names, scopes=scopes), len(graph.ops))


def _print_summary(summary: Summary, all_ops: int) -> None:
    facts = [
        *(("input", f"{name}: {tensor}") for name, tensor in summary.inputs.items()),
        *(("output", f"{name}: {tensor}") for name, tensor in summary.outputs.items()),
        ("ops", f"{all_ops:,}" if summary.op_count == all_ops else f"{summary.op_count:,} of {all_ops:,}"),
        ("FLOPs", format_count(summary.flops)),
        ("constants", f"{summary.constant_count:,} ({format_bytes(summary.constant_bytes)})"),
        ("peak memory", f"{format_bytes(summary.peak_bytes)} of inputs and results"),
    ]
    print_table(("", ""), facts)
    if summary.totals:
        all_flops = summary.flops or 1
        rows = ((t.name, f"{t.count:,}", format_count(t.flops), f"{t.flops / all_flops:.1%}") for t in summary.totals)
        print()
        print_table(("op", "count", "FLOPs", "share"), rows, right=("count", "FLOPs", "share"))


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
            "flops": op.flops,
            "origin": origin_json(op),
        }
        for index, op in ops
    ]
