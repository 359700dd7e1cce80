"""The client behind ``torch.compile``, and the weights and graphs that it holds."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils.weak import WeakIdKeyDictionary

from ir import Graph, OpstreamError
from router.client import Client, queue_of
from router.importers.torch.lowering import Weight
from router.tensor import Tensor
from runners.errors import RefusedError
from runners.forks import after_fork
from runners.recording import RecordingSession
from runners.torch.arrays import to_numpy

_OPTIONS = ("runner", "routes", "record")
_states: "weakref.WeakSet[BackendState]" = weakref.WeakSet()


class CachedWeight:
    """One version of a weight, and its copy on the client."""

    def __init__(self, version: object) -> None:
        self.version = version
        self._copy: Tensor | None = None

    def on(self, client: Client, weight: Weight) -> Tensor:
        if self._copy is None:
            self._copy = client.tensor(weight.tensor, name=weight.name)
        return self._copy


def _version_of(tensor: torch.Tensor) -> object:
    """A value that changes with the tensor. PyTorch's version counter misses writes through ``.data`` or NumPy."""
    if tensor.device.type != "cpu" and not tensor.is_inference():
        return tensor.shape, tensor.dtype, tensor.data_ptr(), tensor._version  # noqa: SLF001  # It has no public name.
    array = to_numpy(tensor)
    return array.shape, array.dtype, array.strides, xxhash.xxh3_64_intdigest(array.ravel("K").view(np.uint8).data)


class BackendState:
    """Shared by all subgraphs that were compiled with equal options. It closes its client when they are gone."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self._renew_lock()
        after_fork(self, BackendState._renew_lock)  # A call may be under way in another thread.
        self._weights: Any = WeakIdKeyDictionary()
        self._graphs = weakref.WeakKeyDictionary[object, dict[tuple[weakref.ref[CachedWeight], ...], Graph]]()
        with contextlib.ExitStack() as stack:
            self.client = stack.enter_context(Client(options["runner"], options.get("routes")))
            if (path := options.get("record")) is not None:
                stack.enter_context(self.client.record(path))
            weakref.finalize(self, stack.pop_all().close)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    @staticmethod
    def of(options: Mapping[str, Any], default_runner: str = "numpy") -> "BackendState":
        """A recording has one client, so there the first subgraph chooses the default runner for all."""
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise OpstreamError(f"the opstream backend has no option {unknown[0]!r}; it takes {', '.join(_OPTIONS)}")
        wanted = {"runner": default_runner, **options}
        shares_any_runner = "runner" not in options and options.get("record") is not None
        for state in _states:
            if state.options == wanted or (shares_any_runner and state.options | {"runner": default_runner} == wanted):
                return state
        state = BackendState(wanted)
        _states.add(state)
        return state

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Surrounds one call. Nothing closes a compiled model, so the recording is completed after each call."""
        with self._lock:
            try:
                yield
            except RefusedError:  # Weights may be among what the server refused, so the next call sends them again.
                self._weights.clear()
                self._graphs.clear()
                raise
            finally:
                if isinstance(session := queue_of(self.client).session, RecordingSession):
                    session.seal()

    def cached(self, tensor: torch.Tensor) -> CachedWeight:
        """The cache entry for the weight's current value."""
        version = _version_of(tensor)
        cached: CachedWeight | None = self._weights.get(tensor)
        if cached is None or cached.version != version:
            cached = self._weights[tensor] = CachedWeight(version)
        return cached

    def graph(self, owner: object, weights: Sequence[CachedWeight], build: Callable[[], Graph]) -> Graph:
        """The owner's graph for these weights. Building one evicts those whose weights have changed or been freed."""
        key = tuple(map(weakref.ref, weights))
        if key not in (graphs := self._graphs.setdefault(owner, {})):
            for others in self._graphs.values():
                for stale in [other for other in others if not all(weight() for weight in other)]:
                    del others[stale]
            graphs[key] = build()
        return graphs[key]
