"""Updates in place: a replay writes an op's result over an input of the graph, if nothing else can see that.

Which ops could do so is known from the graph. Whether they may is asked at each replay, of the memory itself. So it
does not matter who else has the value: a handle, a view, another runner, a reply that may be sent again, or the user.
"""

import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from ir import Graph, OpIr, PermuteOpIr, TransposeOpIr
from ir.dim import possibly
from ir.ops.shape import Reshaping
from ir.passes.liveness import last_uses
from runners.interpreter import Failures, Step, Values, interpret
from runners.kernels import Call
from runners.plan import StepPlan

MIN_BYTES = 1 << 14
"""A smaller value is as quick to copy as to check."""


class Ownership:
    """Tells whether a plan alone has a value's memory. A NumPy array's references say so: each view holds its base."""

    def may_claim(self, value: Any) -> bool:
        """False for a value that can never be written to, such as an upload."""
        return type(value) is np.ndarray and value.flags.writeable

    def claim(self, values: Values, handle: int) -> bool:
        """Whether the value under ``handle``, which this may replace with an equal one, can be written over."""
        if not self.may_claim(values[handle]) or _references(values, handle) != _SOLE:
            return False
        array = values[handle]
        if not (array.flags.forc or is_dense(array.shape, array.strides, array.itemsize)):
            return False
        if array.base is None:
            return bool(array.flags.owndata) and not weakref.getweakrefcount(array)
        if sys.getrefcount(array.base) != _SOLE or type(base := array.base) is not np.ndarray:
            return False
        # The weight cache knows values by weak references.
        return base.flags.owndata and not (weakref.getweakrefcount(array) or weakref.getweakrefcount(base))

    def track(self, value: Any) -> Any:
        """An update's result, which nothing else has, in a form that a later ``claim`` can judge."""
        return value


def _references(values: Values, handle: int) -> int:
    return sys.getrefcount(values[handle])


_SOLE = _references({0: object()}, 0)


def is_dense(shape: Sequence[int], strides: Sequence[int], unit: int) -> bool:
    """Whether the elements fill a block of memory, in some order of the axes."""
    for stride, size in sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1):
        if stride != unit:
            return False
        unit *= size
    return True


@attrs.frozen
class Update:
    """The op at ``position`` can write over its ``operand``, which holds the graph's input ``source``."""

    position: int
    operand: int
    source: int


def find_updates(graph: Graph, constants: Collection[int], can_overwrite: Callable[[OpIr], bool]) -> list[Update]:
    """Follows each input that is like an output, through reshapes and through the ops that could write over it."""
    outputs = graph.outputs.values()
    kinds = {(tensor.size, tensor.dtype) for tensor in outputs if possibly(tensor.nbytes >= MIN_BYTES)}
    sources = {x.id: x.id for x in graph.inputs.values() if x.id not in constants and (x.size, x.dtype) in kinds}
    if not sources:
        return []
    updates = []
    for position, (op, last) in enumerate(zip(graph.ops, last_uses(graph.ops, [x.id for x in outputs]), strict=True)):
        if len(op.outputs) != 1 or not (held := [x for x in op.inputs if x.id in sources]):
            continue
        out = op.outputs[0]
        if isinstance(op, Reshaping | PermuteOpIr | TransposeOpIr):
            sources[out.id] = sources[held[0].id]
        elif (
            spare := [x for x in held if x in last and (x.shape, x.dtype) == (out.shape, out.dtype)]
        ) and can_overwrite(op):
            sources[out.id] = sources[spare[0].id]
            updates.append(Update(position, op.inputs.index(spare[0]), sources[out.id]))
    return updates


class UpdatingPlan(StepPlan):
    """A plan whose ``updates`` get the keyword ``out`` whenever their operand can be claimed."""

    def __init__(
        self,
        ops: Sequence[OpIr],
        calls: Iterable[Call],
        constants: Values,
        outputs: Collection[int],
        updates: Sequence[Update],
        ownership: Ownership,
    ) -> None:
        super().__init__(ops, calls, constants, outputs)
        self._updates, self._ownership = updates, ownership
        self._sources = {update.source for update in updates}

    def consumes(self, dropped: Values) -> bool:
        """Whether the session should let go of these inputs before the replay, and not after it."""
        return any(self._ownership.may_claim(dropped[handle]) for handle in self._sources.intersection(dropped))

    def run(self, values: Values, failures: Failures) -> None:
        values.update(self._constants)
        interpret(self._chosen_steps(values), values, failures)

    def _chosen_steps(self, values: Values) -> Iterator[Step]:
        done = 0
        for update in self._updates:
            yield from self._steps[done : update.position]
            call, sources, targets, frees, op = self._steps[update.position]
            is_ours = sources[update.operand] in values and self._ownership.claim(values, sources[update.operand])
            yield self._tracked(call, update.operand if is_ours else None), sources, targets, frees, op
            done = update.position + 1
        yield from self._steps[done:]

    def _tracked(self, call: Call, operand: int | None) -> Call:
        track = self._ownership.track
        if operand is None:
            return lambda *values: track(call(*values))
        return lambda *values: track(call(*values, out=values[operand]))
