"""`opstream dump`: the values of some ops."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

from ir.text import Printer
from router.cli import options
from router.cli.array_writer import SUFFIXES, ArrayWriter
from router.cli.destination import open_destination
from router.cli.inputs import Inputs
from router.cli.jsonform import op_json, print_json, tensor_json
from router.cli.outputs import STATISTICS, OutputSummary
from router.cli.progress import progress_bar
from router.cli.streams import open_graph
from router.cli.terminal import print_lines, print_table
from router.tools.recorded import labels
from router.tools.selection import positions
from router.tools.values import each_value


@click.command("dump")
@options.file
@options.indices
@options.scopes
@options.step
@options.backward
@click.option("--output", type=options.PATH, metavar="FILE", help="Save the values as .npz, .safetensors or .npy.")
@options.runner
@options.some_inputs
@options.max_memory
@options.recover
@options.as_json
def command(
    file: Path,
    indices: Sequence[int | slice],
    scopes: Sequence[str],
    step: int | None,
    backward: bool | None,
    output: Path | None,
    runner: str,
    inputs: Sequence[str],
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Describe or save the values of some ops.

    Stored values are used where the stream has them, and the rest are computed. An op must meet each kind of option
    that is given. With none, all ops are listed.
    """
    given = Inputs(open_graph(file, recover=recover, max_memory=max_memory), file, inputs, all_needed=False)
    graph = given.concrete_graph()
    printer, known_as = Printer(graph), labels(graph)
    chosen = positions(graph, indices or None, scopes, step, backward)
    tensors = {printer.name(tensor): tensor for index in chosen for tensor in graph.ops[index].outputs}
    found, rows, last = [], [], None
    with ExitStack() as stack:
        writer = ArrayWriter(output, tensors) if output else None
        saved_to = stack.enter_context(open_destination(output, SUFFIXES, given.sources)) if output else None
        write = stack.enter_context(writer.one_by_one(saved_to)) if writer and saved_to else None
        progress = stack.enter_context(progress_bar("Computing"))
        for index, tensor, last, is_stored in each_value(
            graph, given.read(), list(tensors.values()), runner, progress=progress
        ):
            name, op, summary = printer.name(tensor), graph.ops[index], OutputSummary(tensor, last)
            nans, label = int(np.isnan(last).sum()), known_as.get(tensor.id, "")
            if write:
                write(name, last)
            details = {"nan_count": nans, "stored": is_stored, "label": label}
            found.append(op_json(index, op) | tensor_json(name, tensor) | summary.statistics() | details)
            figures = (*summary.formatted(), f"{nans:,}", "stored" if is_stored else "computed")
            rows.append((f"#{index}", name, op.name, str(tensor), *figures, f"{op.origin or ''}  {label}".strip()))

    if as_json:
        print_json({"values": found, "output": output and str(output), "random_inputs": given.missing})
        return
    print_table(("#", "value", "op", "type", *STATISTICS, "NaNs", "from", "origin"), rows, right=(*STATISTICS, "NaNs"))
    if len(rows) == 1 and last is not None and not output:
        print_lines(["", *str(last.astype(np.float32) if last.dtype.name == "bfloat16" else last).split("\n")])
    print_lines(given.random_note())
    print_lines([f"Saved {len(rows):,} {'value' if len(rows) == 1 else 'values'} to {output}."] if output else [])
