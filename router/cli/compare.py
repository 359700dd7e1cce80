"""`opstream compare`: find where two streams part, or the first op on which two runners disagree."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import attrs
import click

import ir
from router.cli import options
from router.cli.destination import check_destination
from router.cli.failures import BadInputError, Status
from router.cli.inputs import Inputs, warn_of_state
from router.cli.jsonform import mismatch_json, op_json, print_json
from router.cli.progress import progress_bar
from router.cli.streams import open_graph, open_graphs
from router.cli.terminal import print_lines
from router.tools.comparing import Comparison, compare
from router.tools.streams import Row, StreamComparison, compare_streams


@click.command("compare")
@options.file
@click.argument("other", type=options.PATH, required=False)
@click.option(
    "--runner",
    "runners",
    multiple=True,
    metavar="SPEC",
    help="A runner to compare; give one or two. With OTHER, the runner that computes both streams.",
)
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
    other: Path | None,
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
    """Find where two streams part, or two runners disagree.

    FILE and OTHER need not have the same ops or dtypes, and either may be an ONNX model. The tolerances are then
    relative to a tensor's root mean square.

    With FILE alone, the first of two runners is the reference. A single runner is compared with the values that a
    recording of PyTorch has stored, or else with numpy.
    """
    if other:
        if len(runners) > 1 or reproducer:
            raise BadInputError("two streams are compared on one runner, and without --reproducer")
        paths = file, other
        graphs = open_graphs(paths, recover=recover, max_memory=max_memory)
        # The files are read in the dtypes of the wider inputs, so that neither stream gets values rounded twice.
        side = max((0, 1), key=lambda side: _width(graphs[side]))
        arrays = Inputs(graphs[side], paths[side], inputs, all_needed=False).read()
        for path, graph in dict(zip(paths, graphs, strict=True)).items():
            warn_of_state(graph, path)
        with progress_bar("Comparing") as progress:
            runner = runners[0] if runners else "numpy"
            streams = compare_streams(
                graphs[0], graphs[1], arrays, runner=runner, rtol=rtol, atol=atol, seed=seed, progress=progress
            )
        if as_json:
            print_json(_streams_json(streams))
        else:
            print_lines(str(streams).split("\n"))
        sys.exit(0 if streams.ok else Status.DIFFERENT)

    if len(runners) not in (1, 2):
        raise BadInputError("name the two runners, as in --runner numpy --runner torch, or a second stream")
    given = Inputs(open_graph(file, recover=recover, max_memory=max_memory), file, inputs, all_needed=False)
    graph = given.concrete_graph(seed)
    if not graph.stored:
        runners = ("numpy", *runners)[-2:]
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


def _width(graph: ir.Graph) -> tuple[int, int]:
    """The bytes of one element of each input: of the floats, and of all."""
    dtypes = [tensor.dtype for tensor in graph.inputs.values()]
    return sum(dtype.itemsize for dtype in dtypes if dtype.is_float), sum(dtype.itemsize for dtype in dtypes)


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


def _streams_json(report: StreamComparison) -> dict[str, object]:
    return {
        "ok": report.ok,
        "verdict": report.verdict,
        "description": report.description,
        "first": report.first and _row_json(report.first),
        "rows": list(map(_row_json, report.rows)),
        "coverage": dict(zip("ab", map(attrs.asdict, report.coverage), strict=True)),
        "drift": report.drift,
        "random_inputs": report.random_inputs,
    }


def _row_json(row: Row) -> dict[str, object]:
    fields = ("scope", "error_in", "error_out", "error_made", "limit", "blamed", "cause", "detail")
    return {name: getattr(row, name) for name in fields} | {
        "a": op_json(row.a_index, row.a) | {"indices": row.a_indices},
        "b": op_json(row.b_index, row.b) | {"indices": row.b_indices},
    }
