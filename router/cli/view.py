"""`opstream view`: a stream as one HTML page."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from router import Client
from router.cli import options
from router.cli.destination import open_destination
from router.cli.failures import BadInputError, warn
from router.cli.inputs import Inputs, warn_of_state
from router.cli.jsonform import print_json
from router.cli.paths import user_path
from router.cli.progress import progress_bar
from router.cli.saved_routes import is_runner_given, routed
from router.cli.streams import open_graphs
from router.cli.terminal import print_lines
from router.concrete import at_sizes_of
from router.tools.comparing import Comparison, compare
from router.tools.profile import profile
from router.tools.streams import StreamComparison, compare_streams
from router.tools.streams.inputs import at_shared_sizes
from router.tools.view.distributions import value_statistics
from router.tools.view.overlays import overlays
from router.tools.view.page import page_of
from runners.routing.runner import RoutingRunner
from runners.specs import factories


@click.command("view")
@options.file
@click.argument("other", type=options.PATH, required=False)
@click.option("--output", type=options.PATH, metavar="PAGE.html", help="[default: ./NAME.html, for NAME.ops]")
@options.runner
@options.routes
@options.saved_routes
@options.allow
@click.option("--profile", "timed", is_flag=True, help="Run the graph, and colour it by time.")
@click.option(
    "--compare",
    "against",
    metavar="SPEC|FILE",
    help="Compare with this runner, op by op, or with this stream or ONNX model, and colour by error.",
)
@options.rtol
@options.atol
@click.option("--values", is_flag=True, help="Show each tensor's range, NaN count and histogram.")
@options.some_inputs
@options.max_memory
@options.recover
@options.as_json
def command(
    file: Path,
    other: Path | None,
    output: Path | None,
    runner: str,
    routes: dict[str, str],
    saved: Path | None,
    allow: Sequence[str],
    timed: bool,
    against: str | None,
    rtol: float | None,
    atol: float | None,
    values: bool,
    inputs: Sequence[str],
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Draw a stream as one HTML page, which needs no server and no network.

    With OTHER, a stream or an ONNX model, the page shows where the two part. With --runner, --route or --routes, it
    shows where each op would run. Only a comparison, --profile and --values run anything.
    """
    if other and against is not None:
        raise BadInputError(f"give one thing to compare with: {other} or --compare {against}")
    if against is not None and _is_file(against):
        other, against = user_path(against), None
    is_compared = other is not None or against is not None
    is_run = timed or values or is_compared
    if (rtol, atol) != (None, None) and not is_compared:
        raise BadInputError("--rtol and --atol are for a comparison: add --compare")
    if other and saved:
        raise BadInputError("--routes is for one graph, so it can't be used in a comparison with another")
    files = [file, other] if other else [file]
    graph, *others = open_graphs(files, recover=recover, max_memory=max_memory)
    if inputs and not (is_run or graph.dims):
        raise BadInputError("--input is for a run: add --profile or --compare or --values")
    graph, default, rules = routed(graph, runner, routes, saved, allow, will_run=is_run, needs_sizes=not inputs)
    given = Inputs(graph, file, inputs, all_needed=False)
    is_routed = routes or saved or is_runner_given()
    drawn = at_sizes_of(graph, given.stored)
    if others:
        drawn, others[0] = at_shared_sizes(drawn, others[0], given.stored)
    graph = given.sizing(drawn) if is_run or is_routed else drawn
    if is_run:
        warn_of_state(drawn, file)
    output = output or Path(f"{file.stem}.html")
    routing = timings = None
    comparison: Comparison | StreamComparison | None = None
    with open_destination(output, [".html", ".htm"], [*given.sources, other, saved]) as page:
        arrays = given.read() if is_run else {}
        if is_routed:
            with Client(default, rules) as client:
                routing = client.explain(graph)
        if timed:
            with progress_bar("Profiling") as progress:
                timings = profile(graph, arrays, default, routes=rules, progress=progress)
        reference = RoutingRunner(default, rules) if rules else default
        if others:
            with progress_bar("Comparing") as progress:
                comparison = compare_streams(
                    drawn, others[0], arrays, runner=reference, rtol=rtol, atol=atol, progress=progress
                )
        elif against is not None:
            # As in `opstream compare`, one runner alone is held to a recording's stored values.
            runners = (against,) if graph.stored and routing is None else (reference, against)
            with progress_bar("Comparing") as progress:
                comparison = compare(graph, arrays, runners, rtol, atol, progress=progress)
        data = overlays(
            comparison.a if isinstance(comparison, StreamComparison) else graph, routing, timings, comparison
        )
        if values:
            with progress_bar("Computing values") as progress:
                data["values"] = value_statistics(graph, arrays, reference, progress)
        text = page_of(
            graph if drawn.data_dims and is_run else drawn, data, " against ".join(path.name for path in files)
        )
        page.write(text.encode())

    if comparison is not None and not comparison.ok:
        warn(data["comparison"]["verdict"])
    asked = {"runner": routing is not None, "time": timed, "magnitude": values, "error": is_compared}
    colourings = [name for name, is_asked in asked.items() if is_asked]
    if as_json:
        print_json({"output": str(output), "bytes": len(text), "op_count": len(graph.ops), "colourings": colourings})
    else:
        print_lines([f"Wrote {output}. Open it in a browser."])


def _is_file(against: str) -> bool:
    """Whether the value of --compare names a file. A runner's name is the runner, even if a file has that name too."""
    return against.lower().endswith((".ops", ".onnx")) or (
        against not in factories() and os.path.exists(user_path(against))
    )
