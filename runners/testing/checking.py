"""Runs cases through a runner's sessions, as a client would."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

import attrs

from ir import Graph, TensorIr, UnsupportedOpError
from ir.dtype import Array
from ir.errors import MissingDependencyError
from ir.passes.lowering import lowered
from runners.commands import Batch, Command, Define, Run, Upload
from runners.errors import ExecutionError
from runners.runner import Runner
from runners.session import Session
from runners.testing.agreement import disagreement
from runners.testing.case import Case
from runners.testing.case import cases as all_cases
from runners.testing.table import ROWS


@attrs.frozen(repr=False)
class Report:
    """The results of checking a runner. ``declined`` and ``failed`` give the reason for each of their cases."""

    passed: list[Case] = attrs.field(factory=list)
    declined: dict[Case, str] = attrs.field(factory=dict)
    failed: dict[Case, str] = attrs.field(factory=dict)

    def __repr__(self) -> str:
        counts = f"{len(self.passed)} passed, {len(self.declined)} declined, {len(self.failed)} failed"
        return "\n".join([counts, *self.failed.values()])


def check(runner: Runner, case: Case) -> None:
    """Runs ``case`` live, then as a prepared graph with none, some and all of its inputs bound as weights.

    Raises:
        AssertionError: A result is wrong, the op failed or did not fail when it must, or an input was changed.
        UnsupportedOpError: The runner declines the op, and its decomposition if it has one.
    """
    if (reason := runner.declines(case.op)) and not lowered(case.op, lambda step: not runner.declines(step)):
        raise UnsupportedOpError(f"{runner.name} declines {case}: {reason}")
    before = [array.tobytes() for array in case.inputs]
    with contextlib.closing(runner.open()) as session:
        session.submit(Batch(list(map(Upload, case.op.inputs, case.inputs))))
        for mode, commands in _modes(case):
            session.submit(Batch(commands))
            if problem := _problem(session, case, commands[-1].outputs):
                raise AssertionError(f"{case}, {mode}: {problem}")
        if [session.read(tensor).tobytes() for tensor in case.op.inputs] != before:
            raise AssertionError(f"{case}: it changed an input")


def check_runner(runner: Runner, cases: Iterable[Case] | None = None) -> Report:
    """Checks each of ``cases``, by default the whole table, and continues after a failure."""
    report = Report()
    for case in all_cases() if cases is None else cases:
        try:
            check(runner, case)
        except UnsupportedOpError as error:
            report.declined[case] = str(error)
        except MissingDependencyError:
            raise
        except AssertionError as error:
            report.failed[case] = str(error)
        except Exception as error:
            report.failed[case] = f"{case}: {type(error).__name__}: {error}"
        else:
            report.passed.append(case)
    return report


def _modes(case: Case) -> Iterator[tuple[str, list[Command]]]:
    op = case.op
    yield "live", [op]
    new = itertools.count(len(op.inputs) + len(op.outputs))
    inputs = op.inputs[1:] + op.inputs[:1]  # Bound inputs come first, and a model's weights follow its data.
    graph = Graph([op], {f"in{t.id}": t for t in inputs}, {f"out{t.id}": t for t in op.outputs})
    for bound in sorted({0, max(len(inputs) - 1, 0), len(inputs)}):
        outputs = tuple(attrs.evolve(tensor, id=next(new)) for tensor in op.outputs)
        commands: list[Command] = [Define(bound, graph, inputs[:bound]), Run(bound, inputs[bound:], outputs)]
        yield f"replayed with {bound} of {len(inputs)} inputs bound", commands


def _problem(session: Session, case: Case, outputs: Sequence[TensorIr]) -> str | None:
    try:
        results = [session.read(tensor) for tensor in outputs]
    except ExecutionError as error:
        if case.error is None:
            return str(error)
        return None if case.error in str(error) else f"its error does not say {case.error!r}: {error}"
    if case.error is not None:
        return f"it must fail with an ExecutionError that says {case.error!r}"
    return mismatch(case, results)


def mismatch(case: Case, results: Sequence[Array]) -> str | None:
    """What is wrong with ``results`` as the outputs of ``case``, if anything."""
    if len(results) != len(case.expected):
        return f"it has {len(results)} outputs, but the reference has {len(case.expected)}"
    row = ROWS[case.name]
    tolerance = 0 if row.exact else case._tolerance  # noqa: SLF001 (Case is public, and this is not.)
    for index, (found, expected, tensor) in enumerate(zip(results, case.expected, case.op.outputs, strict=True)):
        if problem := disagreement(found, expected, tensor, tolerance, row.floor):
            return f"output {index}: {problem}"
    return None
