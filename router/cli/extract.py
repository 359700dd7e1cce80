"""`opstream extract`: save some ops as a stream of their own."""

from collections.abc import Sequence
from pathlib import Path

import click

from router.cli import options
from router.cli.destination import check_destination
from router.cli.inputs import Inputs
from router.cli.outputs import print_written
from router.cli.progress import progress_bar
from router.cli.streams import open_graph
from router.cli.terminal import print_lines
from router.tools.selection import positions
from router.tools.subgraph import part_of


@click.command("extract")
@options.file
@click.argument("out", type=options.PATH)
@options.indices
@options.scopes
@options.step
@options.backward
@options.some_inputs
@options.max_memory
@options.recover
@options.as_json
def command(
    file: Path,
    out: Path,
    indices: Sequence[int | slice],
    scopes: Sequence[str],
    step: int | None,
    backward: bool | None,
    inputs: Sequence[str],
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Save some ops as a stream of their own.

    It holds the real values of their inputs and outputs, so "replay OUT --check" tries a runner on them alone.
    """
    given = Inputs(open_graph(file, recover=recover, max_memory=max_memory), file, inputs, all_needed=False)
    graph = given.concrete_graph()
    chosen = positions(graph, indices or None, scopes, step, backward)
    check_destination(out, [".ops"], given.sources)
    with progress_bar("Computing") as progress:
        part = part_of(graph, given.read(), chosen, progress)
    part.save(out)
    print_written(part, out, as_json=as_json)
    print_lines([] if as_json else given.random_note())
