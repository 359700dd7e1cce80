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
from router.importers.torch.arrays import to_array
from router.importers.torch.lowering import Weight
from router.tensor import Tensor
from runners.errors import RefusedError
from runners.forks import after_fork
from runners.recording import RecordingSession

_OPTIONS = ("runner", "routes", "record")
_hosts: "weakref.WeakSet[Host]" = weakref.WeakSet()


class Resident:
    """One state of a weight, and its copy on the client."""

    def __init__(self, state: object) -> None:
        self.state = state
        self._copy: Tensor | None = None

    def on(self, client: Client, weight: Weight) -> Tensor:
        if self._copy is None:
            self._copy = client.tensor(to_array(weight.tensor), name=weight.name)
        return self._copy


def _state_of(tensor: torch.Tensor) -> object:
    """Differs after a change. PyTorch's count of changes misses those made through ``.data`` or NumPy."""
    if tensor.device.type != "cpu" and not tensor.is_inference():
        return tensor.shape, tensor.dtype, tensor.data_ptr(), tensor._version  # noqa: SLF001  # It has no public name.
    array = to_array(tensor)
    return array.shape, array.dtype, array.strides, xxhash.xxh3_64_intdigest(array.ravel("K").view(np.uint8).data)


class Host:
    """Serves all pieces that were compiled with equal options, and closes its client when they are gone."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self._renew_lock()
        after_fork(self, Host._renew_lock)  # A call may be under way in another thread.
        self._residents: Any = WeakIdKeyDictionary()
        self._graphs = weakref.WeakKeyDictionary[object, dict[tuple[weakref.ref[Resident], ...], Graph]]()
        with contextlib.ExitStack() as stack:
            self.client = stack.enter_context(Client(options.get("runner", "numpy"), options.get("routes")))
            if (path := options.get("record")) is not None:
                stack.enter_context(self.client.record(path))
            weakref.finalize(self, stack.pop_all().close)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Host":
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise OpstreamError(f"the opstream backend has no option {unknown[0]!r}; it takes {', '.join(_OPTIONS)}")
        host = next((host for host in _hosts if host.options == options), None) or Host(options)
        _hosts.add(host)
        return host

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Surrounds one call. A model has no end that would close its recording, so that is made whole each time."""
        with self._lock:
            try:
                yield
            except RefusedError:  # Weights may be among what the server refused, so the next call sends them again.
                self._residents.clear()
                self._graphs.clear()
                raise
            finally:
                if isinstance(session := queue_of(self.client).session, RecordingSession):
                    session.seal()

    def resident(self, tensor: torch.Tensor) -> Resident:
        """The weight as it is now."""
        state = _state_of(tensor)
        resident: Resident | None = self._residents.get(tensor)
        if resident is None or resident.state != state:
            resident = self._residents[tensor] = Resident(state)
        return resident

    def graph(self, owner: object, weights: Sequence[Resident], build: Callable[[], Graph]) -> Graph:
        """The owner's graph for these weights. Making one lets go of those whose weights have changed or gone."""
        key = tuple(map(weakref.ref, weights))
        if key not in (graphs := self._graphs.setdefault(owner, {})):
            for others in self._graphs.values():
                for stale in [other for other in others if not all(weight() for weight in other)]:
                    del others[stale]
            graphs[key] = build()
        return graphs[key]
