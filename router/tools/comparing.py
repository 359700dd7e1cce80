"""Finds the op on which two runners disagree."""

import contextlib
import functools
import math
from collections.abc import Container, Mapping, Sequence, Sized
from typing import Any

import attrs

from ir import Graph, InvalidOpError, OpIr, OpstreamError, UnsupportedOpError
from ir.dtype import Array
from ir.graph import check_graph
from router.client import Client
from router.tools.comparison import Comparison, Finding
from router.tools.fusion import FusionSearch
from router.tools.inputs import complete_inputs
from router.tools.measuring import measured
from router.tools.mismatch import Mismatch, Tolerance
from router.tools.recorded import compare_with_stored
from router.tools.rounding import op_in_f64
from router.tools.stepping import Progress, Stepper, run_graph, run_op, stored_values
from router.tools.subgraph import reproducer
from runners import ExecutionError
from runners.specs import RunnerLike, resolve

__all__ = ["Comparison", "Finding", "compare"]


def compare(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    runners: Sequence[RunnerLike] = ("numpy", "torch"),
    rtol: float | None = None,
    atol: float | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> Comparison:
    """Runs each op on both runners, with the first one's inputs, and then has each replay the whole graph.

    Results agree within ``atol + rtol * m``, where ``m`` is the largest magnitude in the first runner's, and ``rtol``
    is by default that of the dtype. Inputs that are not given are random, from ``seed``.

    One runner alone is compared with the values that a recording has stored, as ``check`` does.
    """
    check_graph("compare", graph)
    graph = measured(graph, inputs, seed)
    counts = (1, 2) if stored_values(graph, inputs) else (2,)
    if isinstance(runners, str) or not isinstance(runners, Sized) or len(runners) not in counts:
        raise InvalidOpError(
            f"compare takes two runners, the reference first, or one for a recording on its own inputs, not {runners!r}"
        )
    tolerance, arrays = Tolerance(rtol, atol), complete_inputs(graph, inputs, seed, local_runs=2)
    if len(runners) == 1:
        with Client(runners[0], strict=True) as client:
            return compare_with_stored(graph, arrays, client, tolerance, progress)
    pair = [resolve(runner) for runner in runners]
    names = (pair[0].name, pair[1].name + " (second)" * (pair[0].name == pair[1].name))
    with Client(pair[0], strict=True) as first, Client(pair[1], strict=True) as second, Client() as numpy:
        search = OpByOp(graph, dict(zip(names, (first, second), strict=True)), numpy, tolerance)
        search.run(Stepper(graph, arrays, progress=progress))
    description = f"Each op on {names[1]} against {names[0]}, on the same inputs, {tolerance.describe(graph)}."
    report = Comparison(
        graph, names, search.findings, search.errors, search.skipped, {}, search.reproducer, description
    )
    if not report.ok:
        return report
    with Client(pair[0]) as first, Client(pair[1]) as second:  # What these fall back on is already listed as skipped.
        for name, client in ((names[1], second), (names[0], first)):
            if fault := FusionSearch(client, graph, arrays, tolerance).find():
                members = set(map(id, fault.ops))
                indices = tuple(index for index, op in enumerate(graph.ops) if id(op) in members)
                if fault.is_tie:
                    tie = f"rounding decides a tie here, so {name}'s replay of the later ops is not checked"
                    report = attrs.evolve(report, skipped={**report.skipped, indices[-1]: tie})
                    continue
                cause = f"{name} runs each op well alone, but gives another result when it replays these together"
                finding = Finding(indices[-1], graph.ops[indices[-1]], indices, fault.mismatch, None, cause)
                return attrs.evolve(report, findings=[finding], reproducer=fault.reproducer)
        wanted, found = run_graph(first, graph, arrays), run_graph(second, graph, arrays)
        return attrs.evolve(
            report, drift={name: Mismatch.of(wanted[name].numpy(), found[name].numpy()).rtol for name in wanted}
        )


class OpByOp:
    """Runs each op on two clients, with the first one's inputs."""

    def __init__(self, graph: Graph, clients: Mapping[str, Client], numpy: Client, tolerance: Tolerance) -> None:
        self._graph, self._clients, self._numpy, self._tolerance = graph, clients, numpy, tolerance
        self.findings: list[Finding] = []
        self.errors: list[float | None] = [None] * len(graph.ops)
        self.skipped: dict[int, str] = {}
        self.reproducer: Graph | None = None

    def run(self, stepper: Stepper, among: Container[int] | None = None) -> None:
        """Compares the ops at the positions ``among``, or else all. NumPy runs the others."""
        for index, op, inputs in stepper:
            is_compared = among is None or index in among
            stepper.store(op, self._step(index, op, inputs) if is_compared else run_op(self._numpy, op, inputs))

    def _step(self, index: int, op: OpIr, inputs: list[Array]) -> list[Array]:
        """Compares one op, and returns the outputs for later ops to use."""
        results: dict[str, list[Array]] = {}
        failures: dict[str, ExecutionError] = {}
        for name, client in self._clients.items():
            try:
                results[name] = run_op(client, op, inputs)
            except UnsupportedOpError as error:
                self.skipped[index] = str(error).replace(" failed: no runner takes it", "")
            except ExecutionError as error:
                failures[name] = error
        if not results:  # Either the inputs are invalid, or neither runner supports the op and NumPy runs it.
            for error_of_all in failures.values():
                raise error_of_all
            return run_op(self._numpy, op, inputs)
        reference = next(iter(results.values()))
        if failures:
            self.errors[index] = math.inf
            ((name, failure),) = failures.items()
            finding = Finding(index, op, (index,), None, cause=f"on {name}, {failure}", failed=name)
            self._add_finding(finding, inputs, reference)
        elif len(results) == 2:
            self._compare_results(index, op, inputs, results)
        return reference

    def _compare_results(self, index: int, op: OpIr, inputs: list[Array], results: dict[str, list[Array]]) -> None:
        wanted, found = results.values()
        mismatches = list(map(Mismatch.of, wanted, found))
        self.errors[index] = max(mismatch.rtol for mismatch in mismatches)
        for position, mismatch in enumerate(mismatches):
            if not self._tolerance.allows(mismatch):
                nearer = self._nearer(op, inputs, position, results)
                finding = Finding(index, op, (index,), mismatch, nearer)
                self._add_finding(finding, inputs, results[nearer] if nearer else wanted)
                return

    def _nearer(self, op: OpIr, inputs: list[Array], position: int, results: dict[str, list[Array]]) -> str | None:
        with contextlib.suppress(OpstreamError):  # NumPy may have no kernel for a user's op.
            exact = op_in_f64(op, inputs, functools.partial(run_op, self._numpy))[position]
            distances = {name: Mismatch.of(exact, outputs[position]).atol for name, outputs in results.items()}
            if len(set(distances.values())) == 2:
                return min(distances, key=distances.__getitem__)
        return None

    def _add_finding(self, finding: Finding, inputs: list[Array], outputs: list[Array]) -> None:
        if not self.findings:
            self.reproducer = reproducer(self._graph, finding.op, inputs, outputs)
        self.findings.append(finding)
