"""`opstream compare`: find the first op on which two runners disagree."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from router.cli import options
from router.cli.destination import check_destination
from router.cli.failures import BadInputError, Status
from router.cli.inputs import Inputs
from router.cli.jsonform import mismatch_json, op_json, print_json
from router.cli.progress import progress_bar
from router.cli.streams import open_graph
from router.cli.terminal import print_lines
from router.tools.comparing import Comparison, compare


@click.command("compare")
@options.file
@click.option("--runner", "runners", multiple=True, metavar="SPEC", help="A runner to compare. Give one or two.")
@options.some_inputs
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The seed of random inputs.")
@options.rtol
@options.atol
@click.option("--reproducer", type=options.PATH, metavar="FILE", help="Save the first difference as a small stream.")
@options.max_memory
@options.recover
@options.as_json
def command(
    file: Path,
    runners: Sequence[str],
    inputs: Sequence[str],
    seed: int,
    rtol: float | None,
    atol: float | None,
    reproducer: Path | None,
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Find the first op on which two runners disagree.

    The first of two runners is the reference. A single runner is compared with numpy.
    """
    if len(runners) not in (1, 2):
        raise BadInputError("name the two runners, as in --runner numpy --runner torch")
    runners = ("numpy", *runners)[-2:]
    graph = open_graph(file, recover=recover, max_memory=max_memory)
    given = Inputs(graph, file, inputs, all_needed=False)
    if reproducer:
        check_destination(reproducer, [".ops"], given.sources)
    arrays = given.read()
    with progress_bar("Comparing") as progress:
        report = compare(graph, arrays, runners, rtol, atol, seed=seed, progress=progress)
    saved = reproducer if report.reproducer else None
    if saved and report.reproducer:
        report.reproducer.save(saved)

    if as_json:
        print_json(_report_json(report) | {"reproducer": saved and str(saved)})
    else:
        print_lines(str(report).split("\n"))
        if made := [name for name in graph.inputs if name not in arrays and name not in graph.defaults]:
            print_lines([f"Made from seed {seed}: {', '.join(made)}"])
        if saved:
            flags = [f"--{name}={value}" for name, value in (("rtol", rtol), ("atol", atol)) if value is not None]
            line = shlex.join(["opstream", "replay", str(saved), "--check", *flags, "--runner"])
            print_lines([f"Saved a reproducer. To try a runner on it: {line} SPEC"])
    if not report.ok:
        sys.exit(Status.DIFFERENT)


def _report_json(report: Comparison) -> dict[str, object]:
    findings = [
        op_json(finding.index, finding.op)
        | {"indices": finding.indices, "nearer": finding.nearer, "cause": finding.cause}
        | {"mismatch": finding.mismatch and mismatch_json(finding.mismatch)}
        for finding in report.findings
    ]
    return {
        "ok": report.ok,
        "runners": report.runners,
        "first": next(iter(findings), None),
        "findings": findings,
        "errors": report.errors,
        "skipped": [{"index": index, "reason": reason} for index, reason in report.skipped.items()],
        "drift": report.drift,
    }
