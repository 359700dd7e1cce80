"""The client behind ``torch.compile``, and the weights and graphs that it holds."""

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ir.lru import LruCache
from router.client import Client, queue_of
from router.graph_cache import GraphCache
from router.importers.torch.compiling.copies import Copies, Copy
from router.importers.torch.compiling.running import Bound
from runners.errors import RefusedError
from runners.forks import after_fork
from runners.recording import RecordingSession

CLIENT_OPTIONS = ("runner", "routes", "record")
MAX_MODULES = 1024
"""How many modules that share a subgraph keep their graphs."""

_states: "weakref.WeakSet[BackendState]" = weakref.WeakSet()


class BackendState:
    """Shared by all subgraphs that were compiled with equal options. It closes its client when they are gone."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self._renew_lock()
        after_fork(self, BackendState._renew_lock)  # A call may be under way in another thread.
        self._programs = weakref.WeakKeyDictionary[object, LruCache[tuple[Hashable, ...], Bound]]()
        with contextlib.ExitStack() as stack:
            self.client = stack.enter_context(Client(options["runner"], options.get("routes")))
            # Each call of a model runs all its graphs in turn, however many its graph breaks make.
            queue_of(self.client).graphs = GraphCache(sys.maxsize)
            if (path := options.get("record")) is not None:
                stack.enter_context(self.client.record(path))
            self.copies = Copies(self.client)
            stack.enter_context(register_optimizer_step_post_hook(functools.partial(_after_step, self.copies)))
            weakref.finalize(self, stack.pop_all().close)

    def _renew_lock(self) -> None:
        self.lock = threading.RLock()

    @staticmethod
    def of(options: Mapping[str, Any], default_runner: str = "numpy") -> "BackendState":
        """A recording has one client, so there the first subgraph chooses the default runner for all."""
        wanted = {"runner": default_runner, **options}
        shares_any_runner = "runner" not in options and options.get("record") is not None
        for state in _states:
            if state.options == wanted or (shares_any_runner and state.options | {"runner": default_runner} == wanted):
                return state
        state = BackendState(wanted)
        _states.add(state)
        return state

    @staticmethod
    def forget() -> None:
        """Later subgraphs get new clients, even if a result still holds an old one. A recording keeps its only one."""
        _states.difference_update([state for state in _states if state.options.get("record") is None])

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


def _after_step(copies: Copies, optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if not torch.compiler.is_compiling():  # A compiled step counts its writes.
        copies.note_step(optimizer)
