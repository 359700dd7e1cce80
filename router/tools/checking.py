"""Checks a replay against the values in a recording or a reproducer."""

from collections.abc import Mapping

from ir import Graph, InvalidOpError, UnsupportedOpError
from ir.dtype import Array
from ir.graph import check_graph
from router.client import Client
from router.tools.comparison import Comparison
from router.tools.inputs import complete_inputs
from router.tools.measuring import measured
from router.tools.mismatch import Mismatch, Tolerance
from router.tools.recorded import compare_with_stored, is_torch_recording
from router.tools.stepping import Progress, client_for, run_graph, stored_values
from runners import ExecutionError


def check(
    graph: Graph, client: Client | None = None, *, rtol: float | None = None, atol: float | None = None
) -> dict[str, Mismatch]:
    """Replays a recording or a reproducer, and gives the outputs that differ from its stored values, if any.

    A recording of PyTorch is checked op by op. The keys are then the ops that are off, the earliest first, as in
    ``"#51 conv2d  layer1/0/conv1  train.py:12  (step 1)"``.
    """
    check_graph("check", graph)
    require_expected(graph)
    graph, client = client_for(graph, client)
    graph, tolerance = measured(graph), Tolerance(rtol, atol)
    if report := check_recording(graph, {}, client, tolerance):
        return wrong_ops(report)
    outputs = run_graph(client, graph, {})
    return mismatches(graph, {name: tensor.numpy() for name, tensor in outputs.items()}, tolerance)


def require_expected(graph: Graph) -> None:
    if not graph.expected and not graph.stored:
        raise InvalidOpError(
            "there is nothing to check: the stream holds no values that were read, as a recording or a reproducer does"
        )


def mismatches(graph: Graph, outputs: Mapping[str, Array], tolerance: Tolerance) -> dict[str, Mismatch]:
    found = {name: Mismatch.of(value.numpy(), outputs[name]) for name, value in graph.expected.items()}
    return {name: mismatch for name, mismatch in found.items() if not tolerance.allows(mismatch)}


def check_recording(
    graph: Graph, inputs: Mapping[str, Array], client: Client, tolerance: Tolerance, progress: Progress | None = None
) -> Comparison | None:
    """The report on a recording of PyTorch, or None for any other stream. An op that cannot run is an error."""
    if not is_torch_recording(graph):
        return None
    if not stored_values(graph, inputs):
        raise InvalidOpError("there is nothing to check: the stream's stored values hold only for its own inputs")
    report = compare_with_stored(graph, complete_inputs(graph, inputs, local_runs=2), client, tolerance, progress)
    for reason in report.skipped.values():
        raise UnsupportedOpError(reason)
    if report.first and report.first.failed:
        raise ExecutionError(report.first.cause)
    return report


def wrong_ops(report: Comparison) -> dict[str, Mismatch]:
    return {
        f"#{finding.index} {finding.op.name}  {finding.op.origin or ''}".strip(): finding.mismatch
        for finding in report.findings
        if finding.mismatch
    }
