"""The work of one runner within a routed batch."""

import collections
import contextvars
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeAlias, cast

import attrs

from ir import OpstreamError, TensorIr
from runners.commands import Batch, Command, Fail, Upload
from runners.device_array import AnyArray
from runners.errors import ExecutionError, Failure, RemoteError
from runners.forks import after_fork
from runners.gate import Gate, current
from runners.routing.failures import TransferFailures
from runners.session import Session


@attrs.frozen(eq=False)
class Transfer:
    """A tensor on its way from one runner to others."""

    tensor: TensorIr
    arrival: Future[AnyArray | Failure] = attrs.field(factory=Future)


Item: TypeAlias = Command | Transfer
Work: TypeAlias = Iterator[Future[AnyArray | Failure]]
"""Does a lane's work as it is iterated. It yields each arrival before it waits for that."""


class Lane:
    """Queues one session's work, then runs it: in the caller's thread, or in its own in parallel with other lanes."""

    def __init__(self, session: Session, failures: TransferFailures) -> None:
        self.session = session
        self._failures = failures
        self._thread: ThreadPoolExecutor | None = None
        self._items: list[Item] = []
        self._exports: dict[int, Transfer] = {}
        self._dropped: set[int] = set()
        after_fork(self, Lane._forget_thread)

    @property
    def has_work(self) -> bool:
        return bool(self._items or self._exports or self._dropped)

    def add(self, item: Item) -> None:
        """Adds a command, or the arrival of a tensor from another lane."""
        self._items.append(item)

    def export(self, tensor: TensorIr) -> Transfer:
        """Schedules a read of ``tensor`` as soon as it is computed, so that other lanes need not wait for later ops."""
        return self._exports.get(tensor.id) or self._exports.setdefault(tensor.id, Transfer(tensor))

    def drop(self, handle: int) -> None:
        self._dropped.add(handle)

    def submit_inline(self, *, more: bool) -> None:
        """Submits in the caller's thread. No other lane has work, so there are no transfers."""
        items, dropped = self._items, self._dropped
        batch = Batch(cast("list[Command]", items), dropped)
        try:
            self._clear()
            self._submit(batch, more=more)
        except KeyboardInterrupt:
            if not batch.taken:
                self._items, self._dropped = items, dropped
            raise

    def take_work(self) -> Work:
        work = self._work(self._items, self._exports, self._dropped)
        self._clear()
        return work

    def start(self, work: Work) -> Future[None] | None:
        """Starts ``work`` in the lane's thread. None if no thread can start: at a limit on processes, or at exit."""
        self._thread = self._thread or ThreadPoolExecutor(1, "opstream lane")
        try:
            return self._thread.submit(contextvars.copy_context().run, _finish, work, current.gate)
        except RuntimeError:
            self._thread.shutdown()
            self._forget_thread()
            return None

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
        self.session.close()

    def _forget_thread(self) -> None:
        self._thread = None

    def _clear(self) -> None:
        self._items, self._exports, self._dropped = [], {}, set()

    def _submit(self, batch: Batch, *, more: bool) -> None:
        try:
            self.session.submit(batch, more=more)
        except RemoteError:
            return  # Each read and sync reports a lost server. Raising here would stop reads from other runners.

    def _work(self, items: list[Item], exports: dict[int, Transfer], dropped: set[int]) -> Work:
        try:
            yield from self._run(collections.deque(items), exports, dropped)
        except BaseException as error:  # No other lane may be left waiting for a transfer.
            kind = type(error) if isinstance(error, OpstreamError) else ExecutionError
            for transfer in exports.values():
                transfer.arrival.set_result(Failure(str(error), kind, reported=True))
            raise

    def _run(self, items: collections.deque[Item], exports: dict[int, Transfer], dropped: set[int]) -> Work:
        uses = collections.Counter(handle for item in items for handle in _touched(item))
        made = {tensor.id for item in items if not isinstance(item, Transfer) for tensor in item.outputs}
        commands: list[Command] = []
        done = dropped - uses.keys() - exports.keys()

        def submit(*, more: bool) -> None:
            nonlocal commands, done
            if commands or done:
                self._submit(Batch(commands, done), more=more)
                commands, done = [], set()

        def publish(handles: Collection[int]) -> None:
            submit(more=bool(handles))
            for handle in handles:
                exports[handle].arrival.set_result(self._fetch(exports[handle].tensor))
                del exports[handle]
            done.update(handle for handle in handles if handle in dropped and not uses[handle])

        publish(exports.keys() - made)
        while items:
            item = items.popleft()
            if isinstance(item, Transfer):
                submit(more=False)
                yield item.arrival
                value = item.arrival.result()
                item = Fail((item.tensor,), value) if isinstance(value, Failure) else Upload(item.tensor, value)
            commands.append(item)
            for handle in _touched(item):
                uses[handle] -= 1
                if not uses[handle] and handle in dropped and handle not in exports:
                    done.add(handle)
            if ready := [tensor.id for tensor in item.outputs if tensor.id in exports]:
                publish(ready)
        submit(more=False)

    def _fetch(self, tensor: TensorIr) -> AnyArray | Failure:
        try:
            return self.session.export(tensor)
        except OpstreamError as error:
            return self._failures.fetch_failed(tensor.id, error)


def start_all(lanes: Iterable[Lane]) -> list[Future[None]]:
    """Starts the lanes in parallel. Those that get no thread are interleaved in the caller's, before this returns."""
    started: list[Future[None]] = []
    left: list[Work] = []
    for lane in lanes:
        if future := lane.start(work := lane.take_work()):
            started.append(future)
        else:
            left.append(work)
    if left:
        outcome: Future[None] = Future()
        started.append(outcome)
        try:
            _interleave(dict.fromkeys(left))
            outcome.set_result(None)
        except BaseException as error:  # It is raised as a thread's would be, once all the lanes have ended.
            outcome.set_exception(error)
    return started


def _finish(work: Work, gate: Gate | None) -> None:
    """Runs in a lane's own thread, under the gate of the thread that submitted the work."""
    current.gate = gate
    for _ in work:
        pass


def _interleave(awaited: dict[Work, Future[AnyArray | Failure] | None]) -> None:
    """Runs each until it needs a tensor that has not arrived. If one raises, the others still finish."""
    try:
        while awaited:
            if all(awaited.values()):
                wait(list(filter(None, awaited.values())), return_when=FIRST_COMPLETED)
            for work in [work for work, arrival in awaited.items() if arrival is None or arrival.done()]:
                del awaited[work]
                if arrival := next(work, None):
                    awaited[work] = arrival
    finally:
        if awaited:
            _interleave(awaited)


def _touched(item: Item) -> list[int]:
    tensors = (item.tensor,) if isinstance(item, Transfer) else item.inputs + item.outputs
    return [tensor.id for tensor in tensors]
