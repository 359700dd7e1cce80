"""`opstream import`: write an ONNX model as a stream."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from router.cli import options
from router.cli.destination import check_destination, protect_sources
from router.cli.jsonform import print_json, tensor_json
from router.cli.terminal import print_lines
from router.importers.onnx import from_onnx


def _shapes(given: Iterable[str]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(r"( *\d{1,18} *(, *\d{1,18} *)*)?", sizes):
            raise click.BadParameter(f"{text!r} is not NAME=SIZES, as in input_ids=8,128 or batch_size=8")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given twice")
        shapes[name] = tuple(map(int, re.findall(r"\d+", sizes)))
    return shapes


def _weight_files(model: Path) -> set[Path]:
    """The files in which the model's tensors, at any depth, keep their data."""
    import onnx
    from google.protobuf.message import Message

    files: set[Path] = set()
    pending: list[Any] = [onnx.load(model, "protobuf", load_external_data=False)]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            files |= {model.parent / entry.value for entry in message.external_data if entry.key == "location"}
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
    return files


@click.command("import")
@click.argument("model", type=options.PATH)
@click.argument("out", type=options.PATH)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZES",
    callback=lambda _context, _parameter, given: _shapes(given),
    help="An input's shape, as in input_ids=8,128, or a symbolic size, as in batch_size=8.",
)
@options.as_json
def command(model: Path, out: Path, shapes: dict[str, tuple[int, ...]], as_json: bool) -> None:
    """Write an ONNX model as a stream."""
    check_destination(out, [".ops"], [model])
    graph = from_onnx(model, shapes)
    if model.is_file() and os.path.isfile(os.path.realpath(out)):  # Only an existing file can be a weight file.
        protect_sources(out, _weight_files(model))
    graph.save(out)
    sides = {"inputs": graph.inputs, "outputs": graph.outputs}
    if as_json:
        ports = {side: [tensor_json(name, one) for name, one in tensors.items()] for side, tensors in sides.items()}
        print_json({"file": str(out), "op_count": len(graph.ops), "constant_count": len(graph.constants), **ports})
    else:
        lines = [f"  {side[:-1]} {name}: {one}" for side, tensors in sides.items() for name, one in tensors.items()]
        print_lines([f"Wrote {len(graph.ops):,} ops and {len(graph.constants):,} constants to {out}.", *lines])
