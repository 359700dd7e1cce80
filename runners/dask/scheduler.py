"""What runs in the scheduler: it keeps each lease's data for the workers, and ends a lease when its client goes.

Workers fetch the data when they first need it, so one that joins or restarts later is like any other.
"""

import asyncio
import contextlib
from typing import Any

import attrs
from distributed import Scheduler, SchedulerPlugin


@attrs.frozen
class _Entry:
    """One lease. What the client sent stays as Dask serialised it.

    Attributes:
        terms: What a worker makes the service from: a pickled factory and its data.
        workers: Those that have fetched ``terms``.
        arguments: The large arguments of tasks under way, by key.
    """

    client: str
    terms: Any
    workers: set[str] = attrs.field(factory=set)
    arguments: dict[str, Any] = attrs.field(factory=dict)


class Registry(SchedulerPlugin):
    """The first client registers it, and it stays for later ones: so its handlers' names and parameters are fixed."""

    name = "opstream"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._leases: dict[str, _Entry] = {}
        self._evictions: set[asyncio.Task[None]] = set()
        scheduler.handlers.update(
            opstream_begin=self._begin,
            opstream_deposit=self._store,
            opstream_fetch=self._fetch,
            opstream_census=self._count_workers,
            opstream_relay=self._relay,
            opstream_end=self._end,
        )

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for lease in [lease for lease, entry in self._leases.items() if entry.client == client]:
            self._end(lease)

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        for entry in self._leases.values():
            entry.workers.discard(worker)

    def _begin(self, lease: str, client: str, terms: Any) -> None:
        if client in self._scheduler.clients:
            self._leases[lease] = _Entry(client, terms)

    def _store(self, lease: str, key: str, argument: Any = None) -> None:
        """Keeps a task's argument, or without one deletes it."""
        if entry := self._leases.get(lease):
            entry.arguments[key] = argument
            if argument is None:
                del entry.arguments[key]

    def _fetch(self, lease: str, worker: str, deposit: str | None = None) -> Any:
        if not (entry := self._leases.get(lease)):
            return None
        entry.workers.add(worker)
        return entry.terms if deposit is None else entry.arguments.get(deposit)

    def _count_workers(self) -> int:
        """How many workers take tasks: not those that are paused for lack of memory, or about to leave."""
        return len(self._scheduler.running)

    async def _relay(self, lease: str, worker: str, argument: Any) -> Any:
        """Calls the lease's service on ``worker``, which a client may have no route to. None if it is gone."""
        if lease in self._leases and worker in self._leases[lease].workers:
            with contextlib.suppress(OSError):
                return await self._scheduler.rpc(worker).opstream_call(lease=lease, argument=argument)
        return None

    def _end(self, lease: str) -> None:
        entry = self._leases.pop(lease, None)
        for worker in entry.workers if entry else ():
            eviction = asyncio.create_task(self._evict(lease, worker))
            self._evictions.add(eviction)
            eviction.add_done_callback(self._evictions.discard)

    async def _evict(self, lease: str, worker: str) -> None:
        with contextlib.suppress(OSError):
            await self._scheduler.rpc(worker).opstream_evict(lease=lease)
