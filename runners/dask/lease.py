"""A client's lease on a Dask cluster: its state on the workers, and calls to it that cannot hang.

Dask's blocking calls can wait without end, so everything runs as coroutines on the Dask client's event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import math
import os
import sys
import threading
import time
import uuid
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

import dask.config
import dask.utils
import distributed
import distributed.utils
from distributed.protocol.serialize import to_serialize

from ir import OpstreamError
from ir.text import printable
from runners.dask.scheduler import Registry
from runners.dask.worker import StoredArgument, received, run_task
from runners.errors import Failure, RemoteError
from runners.remote.address import Address

T = TypeVar("T")

_POLL_SECONDS = 0.5
_CLOSE_SECONDS = 2
_TASK_BYTES = 1 << 16  # More than a task takes, apart from its arrays.
_FORKED = "belongs to the process that this one was forked from; make a new one here"


class Lease:
    """While it lasts, each worker that gets work keeps a service: the pickled ``factory``, called on ``data``.

    Attributes:
        workers: How many workers the cluster had a moment ago.
    """

    def __init__(
        self, cluster: Address | distributed.Client, name: str, timeout: float, factory: bytes, data: bytes
    ) -> None:
        self.name, self.workers = name, 0
        self._id, self._timeout, self._process = uuid.uuid4().hex, timeout, os.getpid()
        self._owns_client = isinstance(cluster, Address)
        self._client: Any = None
        if not self._owns_client:
            self._client = cluster
            if self._client.status != "running":
                raise self._error(f"its distributed.Client is {self._client.status}")
        self._loop = _own_loop(self._process) if self._owns_client else self._client.loop.asyncio_loop
        if not self._owns_client and not _is_alive(self._loop, timeout):
            raise self._error("its distributed.Client is stuck, or was made before a fork; give its address")
        self._counting, self._counted = asyncio.Lock(), -math.inf
        self._work: set[asyncio.Future[Any]] = set()
        self._ended = False
        try:
            self.wait(self.start(self._begin(cluster, [factory, data])))
        except BaseException:
            self.close()
            raise

    def start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """Starts a coroutine, from any thread."""
        if os.getpid() != self._process:
            problem = _FORKED
        elif self._loop.is_closed():
            problem = "is lost: its distributed.Client has been closed"
        else:
            return asyncio.run_coroutine_threadsafe(work, self._loop)
        work.close()
        raise RemoteError(f"the connection to {self.name} {problem}")

    def wait(self, started: concurrent.futures.Future[T]) -> T:
        """The result of what ``start`` started. The user may close a Dask client, and its loop, at any time."""
        while not started.done() and not self._loop.is_closed():
            if os.getpid() != self._process:
                raise RemoteError(f"the connection to {self.name} {_FORKED}")
            concurrent.futures.wait([started], _POLL_SECONDS)
        if not started.done() or started.cancelled():
            raise self._error("its distributed.Client has been closed")
        return started.result()

    async def call_any(self, argument: Any, nbytes: int = 0) -> Any:
        """Calls the service on any worker, as a Dask task: the scheduler picks one, and another if that one dies.

        Dask warns of a large task and advises scattering its data, which would then die with its worker. So an
        argument of many ``nbytes`` is left with the scheduler, for the worker to fetch.
        """
        self._check_connected()
        key = f"opstream-{uuid.uuid4().hex}"
        store = functools.partial(self._client.scheduler.opstream_deposit, lease=self._id, key=key)
        if large := nbytes and nbytes + _TASK_BYTES > _max_task_bytes():
            await self._watch(store(argument=to_serialize(argument)))
        task = self._client.submit(run_task, self._id, StoredArgument(key) if large else argument, key=key)
        del argument
        fetch = asyncio.ensure_future(task)
        fetch.add_done_callback(functools.partial(_release, task))
        try:
            answer = await self._watch(_uncancelled(fetch), needs_worker=True)
        finally:
            if not task.done():  # One that is done is being fetched, and Dask would warn of its loss.
                task.release()
        if large:
            await self._watch(store())
        return _unwrap(answer)

    async def call(self, worker: str, argument: Any) -> Any:
        """Calls the service on ``worker``."""
        self._check_connected()
        relay = self._client.scheduler.opstream_relay(lease=self._id, worker=worker, argument=to_serialize(argument))
        if (answer := await self._watch(relay)) is None:
            raise self._error(f"its worker {worker} has died or left")
        return _unwrap(received(answer)[0])

    def abandon(self) -> concurrent.futures.Future[None] | None:
        """Starts to free all that the lease holds on the cluster. It does not block, so a finalizer may call it."""
        with contextlib.suppress(RemoteError):
            return self.start(self._end())
        return None

    def close(self) -> None:
        ending = self.abandon()
        # The collector may call this on the loop's own thread, or at exit when that thread has stopped.
        if ending and not sys.is_finalizing() and asyncio._get_running_loop() is not self._loop:  # noqa: SLF001
            concurrent.futures.wait([ending], 2 * _CLOSE_SECONDS)

    async def _begin(self, cluster: Address | distributed.Client, terms: list[bytes]) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                if isinstance(cluster, Address):
                    await self._connect(cluster)
                await self._client.register_plugin(Registry())
        except Exception as error:
            raise self._error(self._describe(error)) from None
        scheduler, client = self._client.scheduler, self._client.id
        await self._watch(scheduler.opstream_begin(lease=self._id, client=client, terms=list(map(to_serialize, terms))))

    async def _connect(self, address: Address) -> None:
        if not address.tls:  # Dask retries a refusal until the timeout. A TLS scheduler would log this probe.
            _, probe = await asyncio.open_connection(address.host, address.port)
            probe.close()
        self._client = distributed.Client(str(address), timeout=self._timeout, set_as_default=False, asynchronous=True)
        await self._client

    async def _watch(self, awaitable: Awaitable[T], *, needs_worker: bool = False) -> T:
        """Awaits work that may take any time, for as long as the cluster is able to finish it."""
        work, had_workers = asyncio.ensure_future(awaitable), time.monotonic()
        self._work.add(work)
        try:
            while not work.done():
                await self._count_workers()
                if self.workers or not needs_worker:
                    had_workers = time.monotonic()
                elif time.monotonic() - had_workers > self._timeout:
                    raise self._error(f"it has had no worker that takes tasks for {self._timeout:g} s")
                await asyncio.wait([work], timeout=_POLL_SECONDS)
            if work.cancelled():
                raise concurrent.futures.CancelledError
            return work.result()
        except OpstreamError:
            raise
        except Exception as error:
            raise self._error(self._describe(error)) from None
        finally:
            self._work.discard(work)
            if not work.cancel() and not work.cancelled():
                work.exception()  # Otherwise asyncio logs that it was never retrieved.

    async def _count_workers(self) -> None:
        """Counts the workers, which also shows that the scheduler is alive. All waiters share one count."""
        async with asyncio.timeout(self._timeout), self._counting:
            self._check_connected()
            if time.monotonic() - self._counted > _POLL_SECONDS:
                self.workers = await self._client.scheduler.opstream_census() or 0
                self._counted = time.monotonic()

    async def _end(self) -> None:
        if self._ended or self._client is None:
            return
        self._ended = True
        for work in self._work:
            work.cancel()
        with contextlib.suppress(Exception):  # A scheduler that cannot be told will notice that the client has gone.
            async with asyncio.timeout(_CLOSE_SECONDS):
                if self._owns_client:
                    await self._client.close()
                else:
                    await self._client.scheduler.opstream_end(lease=self._id)

    def _check_connected(self) -> None:
        if self._ended or self._client.status != "running":
            raise self._error("the connection to its scheduler is closed")

    def _error(self, problem: str) -> RemoteError:
        return RemoteError(f"cannot use the cluster at {self.name}: {printable(problem)}")

    def _describe(self, error: Exception) -> str:
        match error:
            case TimeoutError():
                return f"its scheduler gave no answer for {self._timeout:g} s"
            case ConnectionRefusedError():
                return "connection refused; is a Dask scheduler running there?"
            case distributed.KilledWorker():
                return f"each worker that took this work died, {error.allowed_failures + 1} in all; is memory short?"
            case concurrent.futures.CancelledError():
                return "the work was cancelled: the scheduler stopped or restarted, or the Dask client was closed"
            case ImportError():
                return f"{error}; its scheduler and its workers all need opstream installed"
        return f"{type(error).__name__}: {error}"


async def _uncancelled(fetch: asyncio.Future[T]) -> T:
    """Dask merges a client's fetches, so cancelling one would cancel the user's own, and even all later ones."""
    await asyncio.wait([fetch])
    return fetch.result()


def _release(task: "distributed.Future[Any]", fetch: asyncio.Future[Any]) -> None:
    task.release()
    if not fetch.cancelled():
        fetch.exception()  # Otherwise asyncio logs that it was never retrieved.


def _is_alive(loop: asyncio.AbstractEventLoop, timeout: float) -> bool:
    """A forked child has its parent's loops, which seem to be running, without the threads that ran them."""
    if (thread := getattr(loop, "_thread_id", None)) and thread not in sys._current_frames():  # noqa: SLF001
        return False
    answered = threading.Event()  # A new thread may have taken the old one's number.
    loop.call_soon_threadsafe(answered.set)
    return answered.wait(timeout)


def _max_task_bytes() -> int:
    return dask.utils.parse_bytes(dask.config.get("distributed.admin.large-graph-warning-threshold"))


def _unwrap(answer: Any) -> Any:
    if isinstance(answer, Failure):
        raise answer.error()
    return answer


@functools.cache
def _own_loop(process: int) -> asyncio.AbstractEventLoop:
    """The loop of the Dask clients that we make. A forked process lacks its thread, so it gets a new loop."""
    loop = asyncio.new_event_loop()
    try:
        threading.Thread(target=loop.run_forever, name="opstream dask", daemon=True).start()
    except RuntimeError as error:
        loop.close()
        raise RemoteError(f"cannot use a cluster: this process {error}") from None
    return loop


def _renew_offload_thread() -> None:
    """Dask serialises large messages in one thread for the process, which a forked child would wait for in vain."""
    distributed.utils._offload_executor = concurrent.futures.ThreadPoolExecutor(1, "Dask-Offload")  # noqa: SLF001


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_offload_thread)
