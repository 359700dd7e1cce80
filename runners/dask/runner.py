"""The runner that forwards to a Dask cluster."""

import copy
import functools
import urllib.parse
from collections.abc import Callable

import distributed
from distributed.protocol import pickle

from runners.dask.lease import Lease
from runners.dask.session import DaskSession, StreamService
from runners.dask.worker import Service
from runners.errors import BadRunnerError
from runners.remote.address import Address
from runners.remote.runner import RemoteRunner, check_timeout
from runners.routing.runner import RoutingRunner
from runners.runner import Runner
from runners.session import Session
from runners.specs import RunnerLike

DEFAULT_PORT = 8786


class DaskRunner(RemoteRunner):
    """``runner``, on a Dask cluster. ``router.map`` spreads over all its workers, and a ``Client`` uses one.

    Args:
        cluster: A ``distributed.Client``, which is left open, or a scheduler's address: ``dask+tcp://host:8786``.
        runner: What the workers host; by default the spec that follows the address and a slash, or else ``"numpy"``.
            A spec is looked up on each worker. An instance is pickled, as Dask does with any code.
        timeout: The seconds for which the scheduler may be silent, or have no worker. A kernel may take longer.
    """

    def __init__(
        self, cluster: str | distributed.Client, runner: RunnerLike | None = None, timeout: float = 30
    ) -> None:
        check_timeout(timeout)
        self._cluster: Address | distributed.Client
        if isinstance(cluster, distributed.Client):
            self._cluster, self._scheduler, spec = cluster, _scheduler_of(cluster), ""
        else:
            self._cluster, spec = _parse(cluster)
            self._scheduler = str(self._cluster)
        if spec and runner is not None:
            raise BadRunnerError(f"the workers' runner is given twice: {spec!r} after the address, and {runner!r}")
        if not isinstance(runner, str | Runner | None):
            raise BadRunnerError(f"the workers' runner is a spec or an instance of runners.Runner, not {runner!r}")
        self._hosted = spec or runner or "numpy"
        self._timeout, self._strict = timeout, False

    @property
    def name(self) -> str:
        hosted = self._hosted if isinstance(self._hosted, str) else self._hosted.name
        return f"dask+{self._scheduler}{'' if hosted == 'numpy' else f'/{hosted}'}"

    def open(self) -> Session:
        return DaskSession(self.open_lease(StreamService))

    def open_lease(self, make: Callable[[Runner, bytes], Service], data: bytes = b"") -> Lease:
        """For sessions and ``router.map``: a worker calls ``make(runner, data)`` when it is first given work."""
        try:
            factory = pickle.dumps(functools.partial(_make_service, make, self._hosted, self._strict))
        except Exception as error:
            raise BadRunnerError(f"the runner of {self.name} cannot be pickled ({error}); give its spec") from None
        return Lease(self._cluster, f"dask+{self._scheduler}", self._timeout, factory, data)

    def without_fallback(self) -> Runner:
        strict: DaskRunner = copy.copy(self)
        strict._strict = True
        return strict


def _make_service(make: Callable[[Runner, bytes], Service], hosted: RunnerLike, strict: bool, data: bytes) -> Service:
    return make(RoutingRunner(hosted, strict=strict), data)


def _scheduler_of(client: distributed.Client) -> str:
    if client.scheduler is None:
        raise BadRunnerError("this distributed.Client is closed, or has not connected")
    if client.asynchronous:
        raise BadRunnerError("an asynchronous distributed.Client cannot be waited for; give its scheduler's address")
    return str(client.scheduler.address)


def _parse(text: object) -> tuple[Address, str]:
    """A scheduler's address, and the spec after it."""
    form = "a cluster is named as dask+tcp://HOST:PORT, or as dask+tcp://HOST:PORT/RUNNER to choose the workers' runner"
    if not isinstance(text, str):
        raise BadRunnerError(f"{form}, or is a distributed.Client; {text!r} is neither")
    try:
        url = urllib.parse.urlsplit(text.removeprefix("dask+"))
        port = url.port
    except ValueError as error:
        raise BadRunnerError(f"{form}: {error}") from None
    if url.scheme not in ("tcp", "tls") or not url.hostname or port == 0 or url.username or url.query or url.fragment:
        raise BadRunnerError(form)
    return Address(url.hostname, port or DEFAULT_PORT, url.scheme == "tls"), url.path.strip("/")
