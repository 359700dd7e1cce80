"""What runs in a worker: a tenant for each lease, which stays from one task to the next."""

import asyncio
import pickle
import threading
from typing import Any, Protocol

import attrs
from distributed import Worker, get_worker
from distributed.protocol.serialize import to_serialize

from ir import OpstreamError
from runners.errors import Failure, RemoteError
from runners.gate import Cancelled, Gate, gated
from runners.remote.limits import release_free_memory


class Tenant(Protocol):
    """What a lease keeps on a worker. It is used by one thread at a time."""

    def __call__(self, argument: Any, /) -> Any: ...
    def close(self) -> None: ...


@attrs.frozen
class Deposit:
    """Stands for a large argument, which the scheduler keeps under ``key``."""

    key: str


def visit(lease: str, argument: Any) -> Any:
    """The task: gives the tenant's answer to ``argument``, or for None the address of the worker where it now is."""
    worker = get_worker()
    house: _House = worker.extensions.setdefault("opstream", _House(worker))
    worker.handlers.update(opstream_call=house.call, opstream_evict=house.evict)
    return house.visit(lease, argument)


@attrs.define
class _Room:
    tenant: Tenant | None = None
    lock: threading.Lock = attrs.field(factory=threading.Lock)
    gate: Gate = attrs.field(factory=Gate)


class _House:
    """One worker's tenants. Our errors go back as values, since Dask logs a task that raises with all its arguments."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.rooms: dict[str, _Room] = {}

    def visit(self, lease: str, argument: Any) -> Any:
        room = self.rooms.setdefault(lease, _Room())
        with room.lock, gated(room.gate):
            try:
                room.gate.wait()
                if room.tenant is None:
                    room.tenant = self._admit(lease)
                if isinstance(argument, Deposit):
                    argument = self._fetch(lease, deposit=argument.key)
                return self._worker.address if argument is None else room.tenant(argument)
            except OpstreamError as error:
                return Failure(str(error), type(error))
            except Cancelled:
                return Failure("this client's work was cancelled", RemoteError)

    async def call(self, lease: str, argument: Any) -> Any:
        """As ``visit``, without a task's delay, for a tenant that is here already."""
        if lease not in self.rooms:
            return None
        return to_serialize([await asyncio.to_thread(self.visit, lease, argument)])

    async def evict(self, lease: str) -> None:
        if room := self.rooms.pop(lease, None):
            room.gate.cancel()
            await asyncio.to_thread(_vacate, room)

    def _admit(self, lease: str) -> Tenant:
        try:
            recipe, data = self._fetch(lease)
        except RemoteError:
            self.rooms.pop(lease, None)
            raise
        tenant: Tenant = pickle.loads(recipe)(data)
        return tenant

    def _fetch(self, lease: str, **which: str) -> Any:
        fetching = self._worker.scheduler.opstream_fetch(lease=lease, worker=self._worker.address, **which)
        loop: Any = self._worker.loop
        if (found := asyncio.run_coroutine_threadsafe(fetching, loop.asyncio_loop).result()) is None:
            raise RemoteError("the scheduler no longer knows this client's work")
        return found


def _vacate(room: _Room) -> None:
    with room.lock:
        if room.tenant is not None:
            room.tenant.close()
        room.tenant = None
    release_free_memory()
