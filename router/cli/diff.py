"""`opstream diff`: what changed between two streams."""

import sys
from pathlib import Path

import click

from router.cli import options
from router.cli.failures import Status
from router.cli.jsonform import print_json
from router.cli.progress import progress_bar
from router.cli.streams import open_graphs
from router.cli.terminal import print_lines
from router.tools.diff import diff


@click.command("diff")
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@click.option("--recover", is_flag=True, help="If A or B is cut off or damaged, use the ops before the damage.")
@options.shapes
@options.as_json
def command(a: Path, b: Path, recover: bool, as_json: bool) -> None:
    """List what changed from stream A to stream B.

    Each line is something added (+), removed (-), changed (~) or moved (>). Ids and origins are ignored, and nothing
    is run. The exit status is 1 if the streams differ.
    """
    first, second = open_graphs([a, b], recover=recover)
    with progress_bar("Comparing") as progress:
        found = diff(first, second, progress=progress)
    if as_json:
        print_json(found.to_json())
    else:
        print_lines(str(found).split("\n"))
    if not found.same:
        sys.exit(Status.DIFFERENT)
