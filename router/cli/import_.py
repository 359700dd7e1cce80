"""`opstream import`: write an ONNX model as a stream."""

import os
from pathlib import Path

import click

from router.cli import options
from router.cli.destination import check_destination, protect_sources
from router.cli.jsonform import print_json, tensor_json
from router.cli.streams import weight_files
from router.cli.terminal import print_lines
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
    sides = {"inputs": graph.inputs, "outputs": graph.outputs}
    if as_json:
        ports = {side: [tensor_json(name, one) for name, one in tensors.items()] for side, tensors in sides.items()}
        print_json({"file": str(out), "op_count": len(graph.ops), "constant_count": len(graph.constants), **ports})
    else:
        lines = [f"  {side[:-1]} {name}: {one}" for side, tensors in sides.items() for name, one in tensors.items()]
        print_lines([f"Wrote {len(graph.ops):,} ops and {len(graph.constants):,} constants to {out}.", *lines])
