"""`opstream import`: write an ONNX model as a stream."""

import os
from pathlib import Path

import click

from router.cli import options
from router.cli.destination import check_destination, protect_sources
from router.cli.outputs import print_written
from router.cli.streams import weight_files
from router.importers.onnx import from_onnx


@click.command("import")
@click.argument("model", type=options.PATH)
@click.argument("out", type=options.PATH)
@options.shapes
@options.as_json
def command(model: Path, out: Path, as_json: bool) -> None:
    """Write an ONNX model as a stream."""
    check_destination(out, [".ops"], [model])
    graph = from_onnx(model, click.get_current_context().meta[options.SHAPES])
    if model.is_file() and os.path.isfile(os.path.realpath(out)):  # Only an existing file can be a weight file.
        protect_sources(out, weight_files(model))
    graph.save(out)
    print_written(graph, out, as_json=as_json)
