"""Finds the op on which two runners disagree."""

import contextlib
import math
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import attrs
import numpy as np

from ir import DType, Graph, InvalidOpError, OpIr, OpstreamError, TensorIr, UnsupportedOpError
from ir.builder import temporary_handle
from ir.dtype import Array
from ir.graph import check_graph
from ir.op import schema_of
from ir.ops.random import RandomTensor
from ir.text import Printer, printable
from router.client import Client
from router.tools.fusion import FusionSearch
from router.tools.inputs import complete_inputs
from router.tools.mismatch import Mismatch, Tolerance
from router.tools.stepping import Progress, Stepper, run_graph, run_op
from router.tools.subgraph import extract
from runners import ExecutionError
from runners.specs import RunnerLike, resolve


@attrs.frozen
class Finding:
    """An op on which the runners disagree, or a few that one of them gets wrong only together.

    Attributes:
        index: The op's position in the graph; of several, the last one's.
        indices: The positions of all of them.
        mismatch: The worst element, and the tolerance that would pass. None if a runner failed.
        nearer: The runner whose result is nearer to an f64 run, if one is.
        cause: More detail: a runner's error, or which runner's replay is wrong.
        failed: The runner that failed, if one did.
    """

    index: int
    op: OpIr
    indices: tuple[int, ...]
    mismatch: Mismatch | None
    nearer: str | None = None
    cause: str | None = None
    failed: str | None = None


@attrs.frozen(repr=False)
class Comparison:
    """What ``compare`` found. It prints as a report.

    Attributes:
        errors: For each op, the largest difference, relative to the largest magnitude. None if it was not compared.
        skipped: By position, the ops that a runner does not support, with the reason.
        drift: For each output, how far apart the two replays of the whole graph are. Rounding errors add up, so
            this does not affect ``ok``.
        reproducer: The first finding as a graph with its inputs and the right outputs, or None.
        description: One sentence on what was compared, and with what tolerance.
    """

    graph: Graph
    runners: tuple[str, str]
    findings: Sequence[Finding]
    errors: Sequence[float | None]
    skipped: Mapping[int, str]
    drift: Mapping[str, float]
    reproducer: Graph | None
    description: str = ""

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def first(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> list[str]:
        both, ops = " and ".join(self.runners), self.graph.ops
        if first := self.first:
            printer = Printer(self.graph)
            lines = [f"{both} differ, first at op {first.index} of {len(ops)}:"]
            lines += [f"  {printer.line(ops[index])}" for index in first.indices[-20:]]
            lines += [f"Cause: {first.cause}"] if first.cause else []
            lines += [f"Worst element: {first.mismatch}"] if first.mismatch else []
            lines += [f"Nearer to an f64 run: {first.nearer}"] if first.nearer else []
            if later := [f"{finding.index} ({finding.op.name})" for finding in self.findings[1:]]:
                lines.append(f"{len(later)} later ops differ too: {', '.join(later[:8])}{', ...' * (len(later) > 8)}")
        else:
            worst = max(filter(None, self.errors), default=0)
            lines = [
                f"{both} agree on {len(ops) - len(self.skipped)} of {len(ops)} ops; the largest error is {worst:.2g}."
            ]
        if self.drift:
            lines.append(f"Over the whole graph, the outputs drift apart by {max(self.drift.values()):.2g}.")
        lines += [f"Not compared, op {index}: {reason}" for index, reason in list(self.skipped.items())[:8]]
        return lines + [f"Not compared: {len(self.skipped) - 8} more ops"] * (len(self.skipped) > 8)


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
    """
    check_graph("compare", graph)
    if isinstance(runners, str) or not isinstance(runners, Sized) or len(runners) != 2:
        raise InvalidOpError(f"compare takes two runners, the reference first, not {runners!r}")
    tolerance, arrays = Tolerance(rtol, atol), complete_inputs(graph, inputs, seed, local_runs=2)
    pair = [resolve(runner) for runner in runners]
    names = (pair[0].name, pair[1].name + " (second)" * (pair[0].name == pair[1].name))
    with Client(pair[0], strict=True) as first, Client(pair[1], strict=True) as second, Client() as numpy:
        search = _OpByOp(graph, dict(zip(names, (first, second), strict=True)), numpy, tolerance)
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
                cause = f"{name} runs each op well alone, but gives another result when it replays these together"
                finding = Finding(indices[-1], graph.ops[indices[-1]], indices, fault.mismatch, None, cause)
                return attrs.evolve(report, findings=[finding], reproducer=fault.reproducer)
        wanted, found = run_graph(first, graph, arrays), run_graph(second, graph, arrays)
        return attrs.evolve(
            report, drift={name: Mismatch.of(wanted[name].numpy(), found[name].numpy()).rtol for name in wanted}
        )


class _OpByOp:
    def __init__(self, graph: Graph, clients: Mapping[str, Client], numpy: Client, tolerance: Tolerance) -> None:
        self._graph, self._clients, self._numpy, self._tolerance = graph, clients, numpy, tolerance
        self.findings: list[Finding] = []
        self.errors: list[float | None] = [None] * len(graph.ops)
        self.skipped: dict[int, str] = {}
        self.reproducer: Graph | None = None

    def run(self, stepper: Stepper) -> None:
        for index, op, inputs in stepper:
            stepper.store(op, self._step(index, op, inputs))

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
            wide = [
                array.astype(np.float64) if tensor.dtype.is_float else array
                for tensor, array in zip(op.inputs, inputs, strict=True)
            ]
            exact = run_op(self._numpy, _in_f64(op), wide)[position]
            distances = {name: Mismatch.of(exact, outputs[position]).atol for name, outputs in results.items()}
            if len(set(distances.values())) == 2:
                return min(distances, key=distances.__getitem__)
        return None

    def _add_finding(self, finding: Finding, inputs: list[Array], outputs: list[Array]) -> None:
        if not self.findings:
            op = finding.op
            values = {tensor.id: array for tensor, array in zip(op.inputs + op.outputs, inputs + outputs, strict=True)}
            self.reproducer = extract(self._graph, [op], op.outputs, values.__getitem__)
        self.findings.append(finding)


def _in_f64(op: OpIr) -> OpIr:
    def to_f64(value: Any) -> Any:
        if isinstance(value, TensorIr):
            return attrs.evolve(value, dtype=to_f64(value.dtype))
        if isinstance(value, tuple):
            return tuple(map(to_f64, value))
        # The dtype of random numbers is part of their definition.
        return DType.F64 if isinstance(value, DType) and value.is_float and not isinstance(op, RandomTensor) else value

    wide: OpIr = op.create(*map(to_f64, schema_of(type(op)).arguments(op)), temporary_handle)
    return wide
