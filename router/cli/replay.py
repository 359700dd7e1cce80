"""`opstream replay`: run a stream."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import click

import ir
from ir.graph_data import all_dims
from ir.state import first_step
from ir.text import Printer
from router import Client
from router.cli import options
from router.cli.array_writer import SUFFIXES, ArrayWriter
from router.cli.batches import Batches
from router.cli.destination import open_destination
from router.cli.failures import BadInputError, Status, warn
from router.cli.inputs import Inputs, warn_of_state
from router.cli.jsonform import mismatch_json, op_json, print_json
from router.cli.outputs import OutputSummary, outputs_json, print_outputs
from router.cli.progress import progress_bar
from router.cli.saved_routes import routed
from router.cli.streams import open_graph
from router.cli.terminal import print_lines
from router.concrete import concrete
from router.tools.checking import check_recording, mismatches, require_expected, wrong_ops
from router.tools.comparison import Comparison
from router.tools.measuring import measured
from router.tools.mismatch import Mismatch, Tolerance
from router.tools.non_finite import NonFinite, first_non_finite
from router.tools.recorded import is_torch_recording
from router.tools.stepping import run_graph
from runners import ExecutionError

_ONLY_IN = {
    "recording": "Only PyTorch's stored result has it: this op made it, or another since the last stored values.",
    "replay": "Only this runner's result has it, and not the one that PyTorch stored.",
}


@click.command("replay")
@options.file
@options.runner
@options.routes
@options.saved_routes
@options.allow
@options.strict
@click.option("--explain", is_flag=True, help="Show where each op would run and why, and run nothing.")
@options.inputs
@click.option("--batch-size", type=click.IntRange(1), metavar="N", help="Run over any number of rows, N at a time.")
@click.option("--whole", multiple=True, metavar="NAME", help="With --batch-size, an input that is not split.")
@click.option("--output", type=options.PATH, metavar="FILE", help="Save the outputs as .npz, .safetensors or .npy.")
@click.option("--check", is_flag=True, help="Compare the results with those in a recording or a reproducer.")
@options.rtol
@options.atol
@click.option("--check-finite", is_flag=True, help="Name the first op that makes a NaN or an infinity.")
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
    explain: bool,
    inputs: Sequence[str],
    batch_size: int | None,
    whole: Sequence[str],
    output: Path | None,
    check: bool,
    rtol: float | None,
    atol: float | None,
    check_finite: bool,
    max_memory: int | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Run a stream and describe its outputs.

    --batch-size is any number if the graph's batch is a named size, and otherwise the one that it was captured with.
    It assumes that no row of the inputs affects another's outputs. State starts from the file's values, and is carried
    from batch to batch.
    """
    if batch_size and (check or check_finite):
        raise BadInputError("--check and --check-finite look at one run, so they can't be used with --batch-size")
    if whole and not batch_size:
        raise BadInputError("--whole is for a run in batches: add --batch-size")
    graph = open_graph(file, recover=recover, max_memory=max_memory)
    graph, default, rules = routed(
        graph, runner, routes, saved, allow, will_run=not explain, needs_sizes=explain and not inputs
    )
    if explain:
        if all_dims(graph):
            given = Inputs(graph, file, inputs, all_needed=False)
            if batch_size and inputs:
                in_batches = Batches(graph, given.by_name, batch_size, whole)
                graph = measured(graph, next(iter(in_batches), None) if graph.data_dims else in_batches.first.inputs)
            else:
                graph = given.sizing(graph)
        with Client(default, rules, strict) as client:
            explanation = client.explain(graph)
        if as_json:
            print_json({"ops": explanation.to_json(), "bytes_moved": explanation.bytes_moved})
        else:
            print_lines(str(explanation).split("\n"))
        return
    given, tolerance = Inputs(graph, file, inputs), Tolerance(rtol, atol)
    batches = Batches(graph, given.by_name, batch_size, whole) if batch_size else None
    if not batches:
        warn_of_state(graph, file)
        graph = concrete(first_step(graph), given.stored)  # The next state is not among the outputs.
        graph = given.sizing(graph) if check or check_finite else graph
    writer = ArrayWriter(output, batches.outputs if batches else graph.outputs) if output else None
    if check:
        require_expected(graph)
    comparison, non_finite, summaries, seconds = None, None, {}, None
    try:
        with (
            open_destination(output, SUFFIXES, [*given.sources, saved]) if output else nullcontext() as saved_to,
            Client(default, rules, strict) as client,
        ):
            arrays = {} if batches else given.read()
            if check_finite:
                with progress_bar("Looking for NaN") as progress:
                    non_finite = first_non_finite(graph, arrays, client, progress=progress)
            if check:
                with progress_bar("Checking") as progress:
                    comparison = check_recording(graph, arrays, client, tolerance, progress)
            start = time.perf_counter()
            if batches:
                with writer.in_parts(saved_to) if writer and saved_to else nullcontext() as write:
                    summaries = batches.replay(client, write)
                seconds = time.perf_counter() - start
            else:
                outputs = run_graph(client, graph, arrays)
                results = {name: tensor.numpy() for name, tensor in outputs.items()}
                seconds = time.perf_counter() - start
                summaries = {name: OutputSummary(outputs[name].ir, array) for name, array in results.items()}
                if output and saved_to:  # Only now are the sizes known that depend on data.
                    ArrayWriter(output, {name: tensor.ir for name, tensor in outputs.items()}).write(saved_to, results)
    except ExecutionError as error:
        # What a check has found may well be the cause. A recording that has passed fails only by drifting.
        if not non_finite and (comparison is None or (output and comparison.ok)):
            raise
        warn(f"the replay as a whole failed{', so nothing was saved' * bool(output)}: {error}")
        check = comparison is not None
    wrong = wrong_ops(comparison) if comparison else mismatches(graph, results, tolerance) if check else {}

    runner = default if isinstance(default, str) else default.name
    if as_json:
        report = {"runner": runner, "op_count": len(graph.ops), "seconds": seconds, "outputs": outputs_json(summaries)}
        if batches:
            report |= {"rows": batches.rows, "batches": batches.count}
        if check:
            report |= {"ok": not wrong, "mismatches": {name: mismatch_json(found) for name, found in wrong.items()}}
        if comparison:
            report |= _comparison_json(comparison)
        if check_finite:
            report["non_finite"] = non_finite and _non_finite_json(non_finite)
        print_json(report)
    else:
        if seconds is not None:
            print_outputs(summaries)
            over = f" over {batches.rows:,} rows in {batches.count:,} batches," if batches else ""
            over += " carrying the state from each to the next," * bool(graph.state)
            on = f"by the routes in {saved}" if saved else f"on {runner}"
            kept = f" Saved the outputs to {output}." if output else ""
            print_lines(["", f"Ran {len(graph.ops):,} ops{over} {on} in {seconds * 1000:,.1f} ms.{kept}"])
        print_lines(str(comparison).split("\n") if comparison else _check_lines(graph, wrong) if check else [])
        print_lines(_finite_lines(graph, non_finite) if check_finite else [])
    if wrong or non_finite:
        sys.exit(Status.DIFFERENT)


def _comparison_json(comparison: Comparison) -> dict[str, object]:
    first = comparison.first
    return {
        "first": first and op_json(first.index, first.op) | {"cause": first.cause},
        "stored_count": comparison.stored_count,
        "unjudged": comparison.unjudged,
    }


def _non_finite_json(found: NonFinite) -> dict[str, object]:
    more = {"source": found.source, "only_in": found.only_in, "nan": found.nan and _non_finite_json(found.nan)}
    details = {"element": found.element, "value": found.value} | {key: value for key, value in more.items() if value}
    return op_json(found.index, found.op) | details


def _check_lines(graph: ir.Graph, wrong: Mapping[str, Mismatch]) -> list[str]:
    if not wrong:
        return [f"All {len(graph.expected):,} recorded values match."]
    heading = f"{len(wrong):,} of {len(graph.expected):,} recorded values differ:"
    return [heading, *(f"  {name}: {mismatch}" for name, mismatch in wrong.items())]


def _finite_lines(graph: ir.Graph, found: NonFinite | None) -> list[str]:
    if found is None:
        return [f"No op makes a NaN or an infinity{' that reaches a result' * is_torch_recording(graph)}."]
    printer, value = Printer(graph), f"{found.value} at {list(found.element)}"
    if found.source:
        lines = [f"No op is at fault: {found.source} holds {value} already. Op {found.index} reads it:"]
    else:
        lines = [f"Op {found.index} is the first to make a value that is not finite, {value}:"]
    lines.append(f"  {printer.numbered(found.index)}")
    if nan := found.nan:
        lines += [
            f"Op {nan.index} makes the first NaN of it, at {list(nan.element)}:",
            f"  {printer.numbered(nan.index)}",
        ]
    return [*lines, _ONLY_IN[found.only_in]] if found.only_in else lines
