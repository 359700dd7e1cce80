"""A graph made ready to run many times."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Protocol

from ir import OpIr
from ir.passes.liveness import last_uses
from runners.interpreter import Failures, Step, Values, interpret

_SMALL = 1 << 16


class Plan(Protocol):
    op_count: int

    def run(self, values: Values, failures: Failures) -> None:
        """Finds each of the graph's inputs in ``values`` or ``failures``, and leaves each output in one of them."""


class StepPlan:
    """Runs ops one by one, and frees each value at its last use."""

    def __init__(
        self, ops: Sequence[OpIr], calls: Iterable[Callable[..., Any]], constants: Values, outputs: Collection[int]
    ) -> None:
        used = {*outputs, *(tensor.id for op in ops for tensor in op.inputs)}
        self._constants = {handle: value for handle, value in constants.items() if handle in used}
        self._steps = [
            step_of(op, call, [tensor.id for tensor in last])
            for op, call, last in zip(ops, calls, last_uses(ops, [*outputs, *constants]), strict=True)
        ]
        self.op_count = len(ops)

    def run(self, values: Values, failures: Failures) -> None:
        values.update(self._constants)
        interpret(self._steps, values, failures)


def as_function(op: OpIr, plan: Plan) -> Callable[..., Any]:
    """A plan that does the work of one op, as a function from the op's inputs to its outputs."""

    def call(*inputs: Any) -> Any:
        values = {tensor.id: value for tensor, value in zip(op.inputs, inputs, strict=True)}
        failures: Failures = {}
        plan.run(values, failures)
        for failure in failures.values():
            raise failure.error()
        results = [values[tensor.id] for tensor in op.outputs]
        return results[0] if len(results) == 1 else results

    return call


def step_of(op: OpIr, call: Callable[..., Any], frees: Sequence[int] = ()) -> Step:
    return call, [tensor.id for tensor in op.inputs], [tensor.id for tensor in op.outputs], frees, op


def fold_constants(
    ops: Sequence[OpIr], constants: Values, bind: Callable[[OpIr], Callable[..., Any]], outputs: Collection[int]
) -> list[OpIr]:
    """Runs the ops that read constants alone, adds what they make to ``constants``, and gives the other ops.

    An op that would blow a small constant up stays, since its result would be held for as long as the plan. So does one
    that fails, for each replay to report, and all after it, lest the inputs of many such be held.
    """
    remaining: list[OpIr] = []
    needed = set(outputs)
    failures: Failures = {}
    for op, last in zip(ops, last_uses(ops, outputs), strict=True):
        if foldable := not failures and all(tensor.id in constants for tensor in op.inputs) and not grows(op):
            interpret([step_of(op, bind(op))], constants, failures)
        if failures or not foldable:
            remaining.append(op)
            needed.update(tensor.id for tensor in op.inputs)
        for tensor in last:
            if tensor.id not in needed:
                constants.pop(tensor.id, None)
    return remaining


def grows(op: OpIr) -> bool:
    """Whether the op makes much of little."""
    return sum(tensor.size for tensor in op.outputs) > max(_SMALL, sum(tensor.size for tensor in op.inputs))
