"""`opstream export`: write a stream as an ONNX model."""

from pathlib import Path

import click

from router.cli import options
from router.cli.destination import check_destination, protect_sources
from router.cli.jsonform import print_json
from router.cli.streams import open_graph
from router.cli.terminal import print_lines
from router.exporting import to_onnx


@click.command("export")
@options.file
@click.argument("model", type=options.PATH)
@options.recover
@options.as_json
def command(file: Path, model: Path, recover: bool, as_json: bool) -> None:
    """Write a stream as an ONNX model."""
    graph = open_graph(file, recover=recover)
    check_destination(model, [".onnx"], [file])
    protect_sources(Path(f"{model}.data"), [file])  # Where large weights go.
    nodes = len(to_onnx(graph, model).graph.node)
    if as_json:
        print_json({"model": str(model), "op_count": len(graph.ops), "node_count": nodes})
    else:
        print_lines([f"Wrote {len(graph.ops):,} ops to {model}, as {nodes:,} ONNX nodes."])
