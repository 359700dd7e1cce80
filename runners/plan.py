"""A graph made ready to run many times."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Protocol

from ir import OpIr
from ir.passes.fusion import parts_of
from ir.passes.liveness import last_uses
from runners.errors import RefusedError
from runners.interpreter import Failures, Step, Values, interpret
from runners.kernels import Call


class Plan(Protocol):
    """What ``Runner.prepare`` returns. ``op_count`` is how many ops a run adds to the client's statistics."""

    op_count: int

    def run(self, values: Values, failures: Failures) -> None:
        """Finds each input that is not a constant in ``values``, by its id, and leaves each output there.

        An input that could not be computed is in ``failures`` instead. A plan may put that entry under the outputs that
        depend on it, and compute the others. If it raises, all outputs fail.
        """


def steps_of(ops: Sequence[OpIr], calls: Iterable[Call], kept: Iterable[int]) -> list[Step]:
    """Steps that free each value at its last use, unless its handle is among those ``kept``."""
    return [
        (call, [x.id for x in op.inputs], [out.id for out in op.outputs], [x.id for x in last], parts_of(op)[0])
        for op, call, last in zip(ops, calls, last_uses(ops, kept), strict=True)
    ]


def count_of(ops: Iterable[OpIr]) -> int:
    return sum(len(parts_of(op)) for op in ops)


class StepPlan:
    """Runs ops one by one, and frees each value at its last use."""

    def __init__(self, ops: Sequence[OpIr], calls: Iterable[Call], constants: Values, outputs: Collection[int]) -> None:
        self._constants = constants
        self._steps = steps_of(ops, calls, [*outputs, *constants])
        self.op_count = count_of(ops)

    def run(self, values: Values, failures: Failures) -> None:
        values.update(self._constants)
        interpret(self._steps, values, failures)


class TieredPlan:
    """For a size that may never come back: ``first``, and from the second run on what ``prepare`` gives, if any."""

    def __init__(self, first: Plan, prepare: Callable[[], Plan | None]) -> None:
        self.op_count = first.op_count
        self._plan, self._prepare, self._runs = first, prepare, 0

    @property
    def consumes(self) -> Callable[[Values], bool] | None:
        return getattr(self._plan, "consumes", None)

    def run(self, values: Values, failures: Failures) -> None:
        self._runs += 1
        if self._runs == 2:
            with contextlib.suppress(RefusedError):  # A server may have no room for the faster plan.
                self._plan = self._prepare() or self._plan
        self._plan.run(values, failures)


def as_call(op: OpIr, plan: Plan) -> Call:
    """For a plan that does the work of one op."""

    def call(*inputs: Any) -> Any:
        values = {tensor.id: value for tensor, value in zip(op.inputs, inputs, strict=True)}
        failures: Failures = {}
        plan.run(values, failures)
        for failure in failures.values():
            raise failure.error()
        results = [values[tensor.id] for tensor in op.outputs]
        return results[0] if len(results) == 1 else results

    return call
