"""`opstream view`: a stream as one HTML page."""

from collections.abc import Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from router import Client
from router.cli import options
from router.cli.destination import open_destination
from router.cli.failures import BadInputError, warn
from router.cli.inputs import Inputs
from router.cli.jsonform import print_json
from router.cli.progress import progress_bar
from router.cli.streams import open_graph
from router.cli.terminal import print_lines
from router.tools.comparing import compare
from router.tools.profile import profile
from router.tools.view import view
from runners.routing.runner import RoutingRunner


@click.command("view")
@options.file
@click.option("--output", type=options.PATH, metavar="PAGE.html", help="[default: ./NAME.html, for NAME.ops]")
@options.runner
@options.routes
@click.option("--profile", "timed", is_flag=True, help="Run the graph, and colour it by time.")
@click.option("--compare", "other", metavar="SPEC", help="Run each op on this runner too, and colour it by error.")
@options.some_inputs
@options.max_memory
@options.recover
@options.as_json
def command(
    file: Path,
    output: Path | None,
    runner: str,
    routes: dict[str, str],
    timed: bool,
    other: str | None,
    inputs: Sequence[str],
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Draw a stream as one HTML page, which needs no server and no network.

    With --runner or --route, the page shows where each op would run. Only --profile and --compare run anything.
    """
    if inputs and not timed and other is None:
        raise BadInputError("--input is for a run: add --profile or --compare")
    graph = open_graph(file, recover=recover, max_memory=max_memory)
    given = Inputs(graph, file, inputs, all_needed=False)
    output = output or Path(f"{file.stem}.html")
    routing = timings = comparison = None
    with open_destination(output, [".html", ".htm"], given.sources) as page:
        arrays = given.read()
        if routes or click.get_current_context().get_parameter_source("runner") is not ParameterSource.DEFAULT:
            with Client(runner, routes) as client:
                routing = client.explain(graph)
        if timed:
            with progress_bar("Profiling") as progress:
                timings = profile(graph, arrays, runner, routes=routes, progress=progress)
        if other is not None:
            reference = RoutingRunner(runner, routes) if routes else runner
            with progress_bar("Comparing") as progress:
                comparison = compare(graph, arrays, (reference, other), progress=progress)
        text = view(graph, routing=routing, profile=timings, comparison=comparison, title=file.name)
        page.write(text.encode())

    if comparison is not None and (first := comparison.first):
        warn(f"the runners differ, first at op {first.index} ({first.op.name})")
    overlays = {"runner": routing, "time": timings, "error": comparison}
    colourings = [name for name, overlay in overlays.items() if overlay is not None]
    if as_json:
        print_json({"output": str(output), "bytes": len(text), "op_count": len(graph.ops), "colourings": colourings})
    else:
        print_lines([f"Wrote {output}. Open it in a browser."])
