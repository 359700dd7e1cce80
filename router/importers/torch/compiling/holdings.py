"""What a client holds for compiled code: copies of PyTorch's tensors, and the programs that are bound to them."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Hashable, Iterator

from ir.lru import LruCache
from router.client import Client, queue_of
from router.graph_cache import GraphCache
from router.importers.torch.compiling.copies import Copies, Copy
from router.importers.torch.compiling.running import Bound
from runners.errors import RefusedError
from runners.forks import after_fork
from runners.recording import RecordingSession

MAX_MODULES = 1024
"""How many modules that share a subgraph keep their graphs."""


class Holdings:
    def __init__(self, client: Client) -> None:
        self.client, self.copies = client, Copies(client)
        self._programs = weakref.WeakKeyDictionary[object, LruCache[tuple[Hashable, ...], Bound]]()
        # Each call of a model runs all its graphs in turn, however many its graph breaks make.
        queue_of(client).graphs = GraphCache(sys.maxsize)
        self._renew_lock()
        after_fork(self, Holdings._renew_lock)  # A call may be under way in another thread.

    def _renew_lock(self) -> None:
        self.lock = threading.RLock()

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Surrounds one call. Nothing closes a compiled model, so the recording is completed after each call."""
        with self.lock:
            try:
                yield
            except RefusedError:  # Weights may be among what the server refused, so the next call sends them again.
                self.copies.clear()
                raise
            finally:
                if isinstance(session := queue_of(self.client).session, RecordingSession):
                    self.client.flush()
                    session.seal()

    def bound(self, owner: object, key: tuple[Hashable, ...]) -> Bound | None:
        """The owner's program for ``key``, if it has one. That lasts while each ``Copy`` in the key is current."""
        if self.copies.has_stale_constants:
            self.copies.has_stale_constants = False
            for programs in self._programs.values():
                for stale in [old for old in programs if any(type(x) is Copy and not x.is_current for x in old)]:
                    del programs[stale]
        return self._programs[owner].lookup(key) if owner in self._programs else None

    def keep(self, owner: object, key: tuple[Hashable, ...], bound: Bound) -> Bound:
        self._programs.setdefault(owner, LruCache(MAX_MODULES)).store(key, bound)
        return bound
