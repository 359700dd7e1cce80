"""`opstream tune`: choose a stream's routes by measurement."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import click

from router.cli import options
from router.cli.destination import open_destination
from router.cli.inputs import Inputs
from router.cli.jsonform import print_json
from router.cli.progress import progress_bar
from router.cli.streams import at_given_sizes, open_graph
from router.cli.terminal import print_lines
from router.concrete import concrete
from router.tools.inputs import complete_inputs
from router.tools.tuning import tune
from router.tools.tuning.result import encoded


@click.command("tune", context_settings={"show_default": True})
@options.file
@click.option(
    "--runner",
    "runners",
    multiple=True,
    metavar="SPEC",
    help="A runner to try; repeat it for more.  [default: the local ones that are installed]",
)
@options.some_inputs
@click.option("--output", type=options.PATH, metavar="FILE.json", help="Save the routes, for --routes.")
@click.option("--max-seconds", type=float, default=60, metavar="SECONDS", help="The most time that tuning may take.")
@options.max_memory
@options.recover
@options.as_json
def command(
    file: Path,
    runners: Sequence[str],
    inputs: Sequence[str],
    output: Path | None,
    max_seconds: float,
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Find the runner, or the split between several, that replays a stream fastest.

    Each runner is timed, and checked op by op as in compare. The best few placements are then replayed in turns.
    """
    graph = open_graph(file, recover=recover, max_memory=max_memory, keep_names=True)  # The routes serve all sizes.
    given = Inputs(sized := at_given_sizes(graph), file, inputs, all_needed=False)
    with open_destination(output, [".json"], given.sources) if output else nullcontext() as destination:
        arrays = given.read()
        if graph.dims:
            arrays = complete_inputs(concrete(sized, arrays), arrays)
        with progress_bar("Tuning") as progress:
            tuning = tune(graph, arrays, runners or None, max_seconds=max_seconds, progress=progress)
        if destination is not None:
            destination.write(encoded(tuning))
    if as_json:
        print_json(tuning.to_json())
        return
    ending = f"Saved the routes to {output}." if output else "To keep the routes, add --output routes.json."
    print_lines([*str(tuning).split("\n"), *given.random_note(), ending])
