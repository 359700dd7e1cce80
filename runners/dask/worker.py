"""What runs in a worker: a service for each lease, which is kept from one task to the next."""

import asyncio
import pickle
import threading
from typing import Any, Protocol

import attrs
from distributed import Worker, get_worker
from distributed.protocol.serialize import Serialize, to_serialize

from ir import OpstreamError
from runners.errors import Failure, RemoteError
from runners.gate import Cancelled, Gate, gated
from runners.heap import release_free_memory


class Service(Protocol):
    """The state that a lease keeps on a worker, which answers its calls. It is used by one thread at a time."""

    def __call__(self, argument: Any, /) -> Any: ...
    def close(self) -> None: ...


@attrs.frozen
class StoredArgument:
    """Refers to a large argument, which the scheduler keeps under ``key``."""

    key: str


def received(reply: Any) -> Any:
    """A handler's reply. Within one process nothing is serialised, and Dask leaves the mark on one that is all data."""
    return reply.data if isinstance(reply, Serialize) else reply


def run_task(lease: str, argument: Any) -> Any:
    """The Dask task: returns the service's answer to ``argument``, or for None the address of this worker."""
    worker = get_worker()
    extension: _Extension = worker.extensions.setdefault("opstream", _Extension(worker))
    worker.handlers.update(opstream_call=extension.call, opstream_evict=extension.evict)
    return extension.run(lease, argument)


@attrs.define
class _LeaseState:
    service: Service | None = None
    lock: threading.Lock = attrs.field(factory=threading.Lock)
    gate: Gate = attrs.field(factory=Gate)


class _Extension:
    """One worker's services. Errors are returned as values, since Dask logs all the arguments of a task that raises."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.leases: dict[str, _LeaseState] = {}

    def run(self, lease: str, argument: Any) -> Any:
        state = self.leases.setdefault(lease, _LeaseState())
        with state.lock, gated(state.gate):
            try:
                state.gate.wait()
                if state.service is None:
                    state.service = self._start_service(lease)
                if isinstance(argument, StoredArgument):
                    argument = self._fetch(lease, deposit=argument.key)
                return self._worker.address if argument is None else state.service(argument)
            except OpstreamError as error:
                return Failure(str(error), type(error))
            except Cancelled:
                return Failure("this client's work was cancelled", RemoteError)

    async def call(self, lease: str, argument: Any) -> Any:
        """As ``run``, without a task's latency, for a service that has already started."""
        if lease not in self.leases:
            return None
        return to_serialize([await asyncio.to_thread(self.run, lease, argument)])

    async def evict(self, lease: str) -> None:
        if state := self.leases.pop(lease, None):
            state.gate.cancel()
            await asyncio.to_thread(_close, state)

    def _start_service(self, lease: str) -> Service:
        try:
            factory, data = self._fetch(lease)
        except RemoteError:
            self.leases.pop(lease, None)
            raise
        service: Service = pickle.loads(factory)(data)
        return service

    def _fetch(self, lease: str, **which: str) -> Any:
        fetching = self._worker.scheduler.opstream_fetch(lease=lease, worker=self._worker.address, **which)
        loop: Any = self._worker.loop
        if (found := asyncio.run_coroutine_threadsafe(fetching, loop.asyncio_loop).result()) is None:
            raise RemoteError("the scheduler no longer knows this client's work")
        return received(found)


def _close(state: _LeaseState) -> None:
    with state.lock:
        if state.service is not None:
            state.service.close()
        state.service = None
    release_free_memory()
