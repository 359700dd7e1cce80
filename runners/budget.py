"""A limit on memory, kept by estimating from shapes what each command will need before it runs."""

import collections
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

import attrs
import numpy as np

from ir import OpIr, OpstreamError, TensorIr
from ir.dtype import Array
from ir.op import SMALL_SCRATCH_FACTOR
from ir.ops.stepwise import Stepwise, is_too_long
from ir.text import format_bytes
from ir.weights import SHARED_BYTES, WeightCache, current_account
from runners.commands import Batch, Command, Define, Fail, Forget, Run, Upload
from runners.errors import ExecutionError, Failure
from runners.footprint import Footprint
from runners.session import Session, SessionWrapper

HANDLE_BYTES = 512
OP_BYTES = 2048
"""The estimate for the Python objects of one handle, and of one op of a graph."""
_STEP_BYTES = 16 * OP_BYTES  # For the ops of one unrolled step.

_SLACK = 1 << 20

T = TypeVar("T")


class Budget:
    """Bytes that several sessions share. An upload that has arrived whole goes through ``uploads``."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.lock = threading.RLock()  # A refund is made by a finalizer, which may run while the lock is held.
        self._holders: collections.Counter[int] = collections.Counter()
        self.uploads = WeightCache()

    def change(self, amount: int, *, force: bool = False) -> bool:
        with self.lock:
            if amount > 0 and not force and self.used + amount > self.limit:
                return False
            self.used += amount
            return True

    def count_holder(self, memory: object, change: int) -> int:
        """Adds a holder of some memory, or takes one away. Gives how many it has then."""
        with self.lock:
            self._holders[id(memory)] += change
            return self._holders[id(memory)] or self._holders.pop(id(memory))


@attrs.define(eq=False)
class _Share:
    """A hold on an upload, or on a computed weight. Its ``users`` are a handle, and the graphs that are bound to it."""

    memory: Array | TensorIr
    users: int = 1


@attrs.frozen(eq=False)
class _Receipt:
    """Lives as long as a value that was derived from weights, and so ends its charge."""

    nbytes: int


@attrs.frozen
class _GraphCost:
    kept: int
    run: int
    weights: list[_Share]


class BudgetedSession(SessionWrapper):
    """Refuses each command that would go past a limit. That fails its outputs, and nothing else.

    What several sessions hold is counted once in the budget, but in full towards each one's own limit.

    Args:
        limit: This session's own limit, within the shared ``budget``.
        advice: Tells the user how to raise the limit.
        unrolls: Whether the runner may make ops for each step of a ``Stepwise`` op, which take memory too.

    Attributes:
        overdrawn: What it has taken while past a limit, for failed handles, which cannot be refused.
    """

    def __init__(
        self,
        inner: Session,
        budget: Budget,
        limit: int,
        advice: str,
        kind: type[OpstreamError] = ExecutionError,
        *,
        unrolls: bool = False,
    ) -> None:
        super().__init__(inner)
        self.budget, self._limit = budget, min(limit, budget.limit)
        self._advice, self._kind, self._unrolls = advice, kind, unrolls
        self._handles: dict[int, int] = {}
        self._graphs: dict[int, _GraphCost | Failure] = {}
        self._shared: dict[int, _Share] = {}  # By handle.
        self._weights: dict[int, _Share] = {}  # Those that graphs use, by the id of their memory.
        self._receipts: weakref.WeakKeyDictionary[_Receipt, set[int]] = weakref.WeakKeyDictionary()
        self._submitted: Iterable[Command] = ()
        self._held = 0  # By its handles and graphs.
        self._reserved = 0  # That, and what is set aside. The budget has it all, less what another holder has paid for.
        self._derived = 0  # At least the size of its graphs' derived weights, for which the budget holds receipts.
        self._unrolled = 0  # The part of ``_held`` that is for unrolled live ops, which last as long as their batch.
        self._settled = self.overdrawn = 0

    @property
    def is_past_limit(self) -> bool:
        return self._held > self._limit or self.budget.used > self.budget.limit

    def reserve(self, extra: int) -> bool:
        """Sets aside ``extra`` bytes beyond what the session holds, until the next ``settle``."""
        wanted = self._held + extra
        if wanted > self._reserved:
            if not (self._allows(wanted) and self.budget.change(wanted - self._reserved)):
                return False
            self._reserved = wanted
        return True

    def settle(self) -> None:
        """Gives back all that is set aside and not held."""
        self.budget.change(self._held - self._reserved, force=True)
        self.overdrawn = max(self.overdrawn + self._held - self._settled, 0) if self.is_past_limit else 0
        self._reserved = self._settled = self._held

    def refusal(self, subject: object, needed: int) -> Failure:
        return Failure.of(subject, self._shortage(needed, self._held))

    def charge(self, nbytes: int, receipt: _Receipt | None) -> _Receipt:
        """For a folded or packed weight, which the budget counts already if it has a ``receipt``."""
        with self.budget.lock:  # A routed session's runners work in threads of their own.
            if receipt is None or receipt not in self._receipts:
                if not (self._allows(self._reserved + nbytes) and (receipt or self.budget.change(nbytes))):
                    raise self._shortage(nbytes, self._reserved)
                if receipt is None:
                    weakref.finalize(receipt := _Receipt(nbytes), self.budget.change, -nbytes)
                self._derived += nbytes
            keys = {command.key for command in self._submitted if isinstance(command, Define | Run)}
            self._receipts.setdefault(receipt, set()).update(keys)
        return receipt

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        untouched = set(batch.dropped)
        steps = list(batch.needed(untouched))
        self._free(untouched)
        commands = []
        self.reserve(_SLACK)
        for command, sources, targets, frees in reversed(steps):
            if len(targets) == 1 and self._fits_easily(command, sources):
                commands.append(command)
            elif admitted := self._admit(command):
                commands.append(admitted)
            if frees:
                self._free(frees)
        self._run(commands, lambda: self.inner.submit(Batch(commands, batch.dropped), more=more))

    def time(self, command: OpIr | Run) -> float:
        if isinstance(admitted := self._admit(command), Fail):
            self._run([admitted], lambda: self.inner.submit(Batch([admitted])))
            raise admitted.failure.error()
        return self._run([command], lambda: self.inner.time(command))

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        return {key for key in keys if isinstance(self._graphs.get(key), Failure)} | self.inner.failed_graphs(keys)

    def close(self) -> None:
        try:
            self.inner.close()
        finally:
            self._free(list(self._handles))
            for key in list(self._graphs):
                self._forget(key)
            self.settle()

    def _run(self, commands: list[Command], run: Callable[[], T]) -> T:
        """Has the runner do admitted commands, and pays for what it derives from weights meanwhile."""
        self._submitted, token = commands, current_account.set(self)
        try:
            return run()
        finally:
            self._submitted = ()
            self._held, self._unrolled = self._held - self._unrolled, 0
            current_account.reset(token)
            self.settle()

    def _allows(self, nbytes: int) -> bool:
        """Whether the session's own limit has room. ``_derived`` only grows, so it is recounted before a refusal."""
        if nbytes + self._derived > self._limit:
            self._derived = sum(one.nbytes for one, keys in self._receipts.items() if keys & self._graphs.keys())
        return nbytes + self._derived <= self._limit

    def _shortage(self, needed: int, taken: int) -> OpstreamError:
        """It does not say how much the budget has free, which would show what is shared with other clients."""
        free = max(self._limit - self._derived - taken, 0)
        room = f"{format_bytes(free)} is free under the limit of {format_bytes(self._limit)}"
        if needed <= free:
            room = f"other clients leave too little free under the limit of {format_bytes(self.budget.limit)}"
        return self._kind(f"it needs {format_bytes(needed)} of memory, but {room}; {self._advice}")

    def _hold(self, handle: int, memory: Array | TensorIr) -> _Share:
        """For a handle that is booked. The budget counts its memory only for the first holder."""
        if self.budget.count_holder(memory, 1) > 1:
            self.budget.change(-memory.nbytes)
        return self._shared.setdefault(handle, _Share(memory))

    def _release(self, share: _Share) -> None:
        """For a user whose bytes have just been taken from ``_held``. They stay booked while anyone else has them."""
        share.users -= 1
        if share.users:
            self._held += share.memory.nbytes
            return
        if self._weights.get(id(share.memory)) is share:
            del self._weights[id(share.memory)]
        if self.budget.count_holder(share.memory, -1):
            self._reserved -= share.memory.nbytes

    def _free(self, handles: Iterable[int]) -> None:
        for handle in handles:
            self._held -= self._handles.pop(handle, 0)
            if handle in self._shared:
                self._release(self._shared.pop(handle))

    def _forget(self, key: int) -> None:
        if isinstance(cost := self._graphs.pop(key, None), _GraphCost):
            self._held -= cost.kept + sum(weight.memory.nbytes for weight in cost.weights)
            for weight in cost.weights:
                self._release(weight)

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
        scratch = unrolled = 0
        if isinstance(command, OpIr):
            scratch = command.scratch_bytes + (unrolled := self._unrolled_bytes(command))
        elif isinstance(command, Define):
            return self._define(command)
        elif isinstance(command, Forget):
            self._forget(command.key)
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
                self._admit(Fail(command.outputs, Failure("")))  # Booked as failed.
                return command  # It will not run, but pass on the first refusal, which names the cause.
            return self._admit(Fail(command.outputs, self.refusal(command, kept + scratch)))
        self._held += kept + unrolled
        self._unrolled += unrolled
        if type(command) is Upload and command.array.nbytes >= SHARED_BYTES:
            self._hold(command.tensor.id, np.asarray(command.array))
        return command

    def _unrolled_bytes(self, op: OpIr) -> int:
        return _STEP_BYTES * op.steps if self._unrolls and isinstance(op, Stepwise) and not is_too_long(op) else 0

    def _was_refused(self, tensor: TensorIr) -> bool:
        """Only a handle without a value is booked at less than its size."""
        return self._handles[tensor.id] < tensor.nbytes

    def _define(self, command: Define) -> Define | None:
        graph, bound = command.graph, sum(tensor.nbytes for tensor in command.inputs)
        constants = [tensor.id for tensor in graph.inputs.values()][: len(command.inputs)]
        found = Footprint.of(graph, graph.ops, constants, self._limit)
        kept = OP_BYTES * (len(graph.ops) + 1) + sum(map(self._unrolled_bytes, graph.ops))
        # Preparing runs some of the ops, and what it derives from the weights is charged only once it is made.
        if not self.reserve(needed := kept + max(found.peak, bound)):
            self._graphs[command.key] = self.refusal(found.peak_op if found.peak > bound else command, needed)
            return None
        cost = self._graphs[command.key] = _GraphCost(kept, found.peak, [])
        self._held += kept
        for tensor in command.inputs:
            if not self._was_refused(tensor):
                share = self._shared.get(tensor.id) or self._hold(tensor.id, tensor)
                cost.weights.append(share := self._weights.setdefault(id(share.memory), share))
                share.users += 1
        return command
