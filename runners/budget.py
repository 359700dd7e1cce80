"""A limit on memory, kept by reckoning from shapes what each command will need before it runs."""

import sys
import threading
from collections.abc import Collection

import attrs

from ir import OpIr, OpstreamError, TensorIr
from ir.op import SMALL_SCRATCH_FACTOR
from ir.text import format_bytes
from runners.commands import Batch, Command, Define, Fail, Forget, Run
from runners.errors import ExecutionError, Failure
from runners.footprint import Footprint
from runners.session import Session, SessionWrapper

HANDLE_BYTES = 512
OP_BYTES = 2048
"""What is reckoned for the Python objects of one handle, and of one op of a graph."""

_SLACK = 1 << 20


class Budget:
    """Bytes that several sessions share."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._lock = threading.Lock()

    def change(self, amount: int, *, force: bool = False) -> bool:
        with self._lock:
            if amount > 0 and not force and self.used + amount > self.limit:
                return False
            self.used += amount
            return True


@attrs.frozen
class _GraphCost:
    kept: int
    run: int


class BudgetedSession(SessionWrapper):
    """Refuses each command that would go past a limit. That spoils its outputs, and nothing else.

    Args:
        limit: This session's own limit, within the shared ``budget``.
        advice: Tells the user how to raise the limit.

    Attributes:
        overdrawn: What it has taken while past a limit, for spoiled handles, which cannot be refused.
    """

    def __init__(
        self, inner: Session, budget: Budget, limit: int, advice: str, kind: type[OpstreamError] = ExecutionError
    ) -> None:
        super().__init__(inner)
        self._budget, self._limit = budget, min(limit, budget.limit)
        self._advice, self._kind = advice, kind
        self._handles: dict[int, int] = {}
        self._graphs: dict[int, _GraphCost | Failure] = {}
        self._held = 0
        self._reserved = 0
        self._settled = 0
        self.overdrawn = 0

    @property
    def is_past_limit(self) -> bool:
        return self._held > self._limit or self._budget.used > self._budget.limit

    def reserve(self, extra: int) -> bool:
        """Sets aside ``extra`` bytes beyond what the session holds, until the next ``settle``."""
        wanted = self._held + extra
        if wanted > self._reserved:
            if wanted > self._limit or not self._budget.change(wanted - self._reserved):
                return False
            self._reserved = wanted
        return True

    def settle(self) -> None:
        """Gives back all that is set aside and not held."""
        self._budget.change(self._held - self._reserved, force=True)
        self.overdrawn = max(self.overdrawn + self._held - self._settled, 0) if self.is_past_limit else 0
        self._reserved = self._settled = self._held

    def refusal(self, subject: object, needed: int) -> Failure:
        free = max(
            min(self._limit - self._held, self._budget.limit - self._budget.used + self._reserved - self._held), 0
        )
        problem = (
            f"it needs {format_bytes(needed)} of memory, but {format_bytes(free)} is free "
            f"under the limit of {format_bytes(self._limit)}; {self._advice}"
        )
        return attrs.evolve(Failure.of(subject, ExecutionError(problem)), kind=self._kind)

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        untouched = set(batch.dropped)
        steps = list(batch.needed(untouched))
        handles = self._handles
        for handle in untouched:
            self._held -= handles.pop(handle, 0)
        commands = []
        self.reserve(_SLACK)
        for command, sources, targets, frees in reversed(steps):
            if len(targets) == 1 and self._fits_easily(command, sources):
                commands.append(command)
            elif admitted := self._admit(command):
                commands.append(admitted)
            for handle in frees:
                self._held -= handles.pop(handle, 0)
        try:
            self.inner.submit(Batch(commands, batch.dropped), more=more)
        finally:
            self.settle()

    def time(self, command: OpIr | Run) -> float:
        admitted = self._admit(command)
        try:
            if isinstance(admitted, Fail):
                self.inner.submit(Batch([admitted]))
                raise admitted.failure.error()
            return self.inner.time(command)
        finally:
            self.settle()

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        return {key for key in keys if isinstance(self._graphs.get(key), Failure)} | self.inner.failed_graphs(keys)

    def close(self) -> None:
        try:
            self.inner.close()
        finally:
            self._handles, self._graphs, self._held = {}, {}, 0
            self.settle()

    def _fits_easily(self, command: Command, sources: list[int]) -> bool:
        """Books a small op with one output, if a rough bound is enough to show that it fits."""
        if not getattr(command, "has_small_scratch", False):
            return False
        (out,) = command.outputs
        kept = HANDLE_BYTES + out.nbytes
        operands = sum(map(self._handles.__getitem__, sources), kept)
        if self._held + (SMALL_SCRATCH_FACTOR + 1) * operands > self._reserved:
            return False
        self._handles[out.id] = kept
        self._held += kept
        return True

    def _admit(self, command: Command) -> Command | None:
        """Books the command, or gives what takes its place."""
        scratch = 0
        if isinstance(command, OpIr):
            scratch = command.scratch_bytes
        elif isinstance(command, Define):
            return self._define(command)
        elif isinstance(command, Forget):
            cost = self._graphs.pop(command.key, None)
            self._held -= cost.kept if isinstance(cost, _GraphCost) else 0
        elif isinstance(command, Run):
            cost = self._graphs[command.key]
            if isinstance(cost, Failure):
                return self._admit(Fail(command.outputs, attrs.evolve(cost)))
            scratch = max(cost.run - sum(tensor.nbytes for tensor in command.outputs), 0)

        kept, text = 0, sys.getsizeof(command.failure.message) if type(command) is Fail else None
        for tensor in command.outputs:
            size = self._handles[tensor.id] = HANDLE_BYTES + (tensor.nbytes if text is None else text)
            kept += size
        if (
            type(command) is not Fail
            and self._held + kept + scratch > self._reserved
            and not self.reserve(kept + scratch)
        ):
            if isinstance(command, OpIr) and any(map(self._was_refused, command.inputs)):
                self._admit(Fail(command.outputs, Failure("")))  # Booked as spoiled.
                return command  # It will not run, but pass on the first refusal, which names the cause.
            return self._admit(Fail(command.outputs, self.refusal(command, kept + scratch)))
        self._held += kept
        return command

    def _was_refused(self, tensor: TensorIr) -> bool:
        """Only a handle without a value is booked at less than its size."""
        return self._handles[tensor.id] < tensor.nbytes

    def _define(self, command: Define) -> Define | None:
        graph, bound = command.graph, sum(tensor.nbytes for tensor in command.inputs)
        constants = [tensor.id for tensor in graph.inputs.values()][: len(command.inputs)]
        found = Footprint.of(graph, graph.ops, constants, self._limit)
        kept = bound + found.folded + OP_BYTES * (len(graph.ops) + 1)
        # Preparing runs some of the ops, and makes new weights before it lets go of the old.
        if not self.reserve(needed := kept + max(found.peak, bound)):
            self._graphs[command.key] = self.refusal(found.greediest if found.peak > bound else command, needed)
            return None
        self._graphs[command.key] = _GraphCost(kept, found.peak)
        self._held += kept
        return command
