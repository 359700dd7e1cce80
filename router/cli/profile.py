"""`opstream profile`: where a stream's time and memory go."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import click

from ir.text import format_bytes, format_count, format_seconds
from router.cli import options
from router.cli.destination import open_destination
from router.cli.inputs import Inputs
from router.cli.jsonform import print_json
from router.cli.progress import progress_bar
from router.cli.saved_routes import routed
from router.cli.streams import open_graph
from router.cli.terminal import print_lines, print_table
from router.tools.profile import REPEATS, GroupProfile, OpProfile, Profile, profile
from router.tools.trace import chrome_trace

_FIGURES = ("time", "share", "FLOP/s", "output", "live")


@click.command("profile", context_settings={"show_default": True})
@options.file
@options.runner
@options.routes
@options.saved_routes
@options.allow
@options.strict
@options.some_inputs
@click.option("--repeats", type=click.IntRange(1), default=REPEATS, help="The runs that each median is taken over.")
@click.option("--top", type=click.IntRange(0), default=20, help="The most rows in a table; 0 for all.")
@click.option("--trace", type=options.PATH, metavar="FILE.json", help="Save a Chrome trace, which Perfetto opens.")
@options.max_memory
@options.recover
@options.as_json
def command(
    file: Path,
    runner: str,
    routes: dict[str, str],
    saved: Path | None,
    allow: Sequence[str],
    strict: bool,
    inputs: Sequence[str],
    repeats: int,
    top: int,
    trace: Path | None,
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Measure time, FLOP/s and memory for each op and scope.

    Each op is timed alone on its runner, and then the whole graph as the runner optimises it. Memory is computed from
    shapes: "output" is the size of an op's results, and "live" the peak size of all inputs and results while it runs.
    """
    graph = open_graph(file, recover=recover, max_memory=max_memory)
    graph, default, rules = routed(graph, runner, routes, saved, allow, needs_sizes=not inputs)
    given = Inputs(graph, file, inputs, all_needed=False)
    graph = given.concrete_graph()
    with open_destination(trace, [".json"], [*given.sources, saved]) if trace else nullcontext() as destination:
        arrays = given.read()
        with progress_bar("Profiling") as progress:
            found = profile(graph, arrays, default, routes=rules, strict=strict, repeats=repeats, progress=progress)
        if destination is not None:
            destination.write(chrome_trace(found))
    if as_json:
        print_json(found.to_json())
        return
    _print_profile(found, top or None)
    if trace:
        print_lines(["", f"Saved the trace to {trace}."])


def _print_profile(found: Profile, top: int | None) -> None:
    total, constants = found.seconds, format_bytes(found.constant_bytes)
    facts = [
        ("runner", found.runner),
        ("op by op", f"{format_seconds(total)} for {len(found.ops):,} ops"),
        ("replay", format_seconds(found.replay_seconds)),
        ("peak memory", f"{format_bytes(found.peak_bytes)} of inputs and results, and {constants} of constants"),
    ]
    print_table(("", ""), facts)
    ops = (
        (str(row.index), row.name, *_figures(row, total), row.runner, str(row.op.origin or ""))
        for row in sorted(found.ops, key=lambda row: -row.seconds)[:top]
    )
    _print_section(("#", "op", *_FIGURES, "runner", "origin"), list(ops), len(found.ops))
    for title, groups in (("op", found.kinds), ("scope", found.scopes)):
        rows = [(group.name, f"{group.count:,}", *_figures(group, total)) for group in _slowest(groups.values(), top)]
        _print_section((title, "count", *_FIGURES), rows, len(groups))


def _slowest(groups: Iterable[GroupProfile], top: int | None) -> list[GroupProfile]:
    """The slowest groups, in their original order."""
    listed = list(groups)
    chosen = set(sorted(listed, key=lambda group: -group.seconds)[:top])
    return [group for group in listed if group in chosen]


def _print_section(headers: Sequence[str], rows: Sequence[Sequence[str]], available: int) -> None:
    if rows:
        print()
        print_table(headers, rows, right=("#", "count", *_FIGURES))
    if len(rows) < available:
        print_lines([f"and {available - len(rows):,} more; --top 0 lists them all"])


def _figures(row: OpProfile | GroupProfile, total: float) -> tuple[str, ...]:
    return (
        format_seconds(row.seconds),
        f"{row.seconds / (total or 1):.1%}",
        format_count(round(row.flops_per_second)) if row.flops else "-",
        format_bytes(row.output_bytes),
        format_bytes(row.live_bytes),
    )
