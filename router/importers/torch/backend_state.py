"""The client behind ``torch.compile``, which subgraphs with equal options share."""

import contextlib
import functools
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from router.client import Client
from router.importers.torch.compiling.copies import Copies
from router.importers.torch.compiling.holdings import Holdings

CLIENT_OPTIONS = ("runner", "routes", "record")

_states: "weakref.WeakSet[BackendState]" = weakref.WeakSet()


class BackendState(Holdings):
    """It closes its client when its subgraphs are gone."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        with contextlib.ExitStack() as stack:
            super().__init__(stack.enter_context(Client(options["runner"], options.get("routes"))))
            if (path := options.get("record")) is not None:
                stack.enter_context(self.client.record(path))
            stack.enter_context(register_optimizer_step_post_hook(functools.partial(_after_step, self.copies)))
            weakref.finalize(self, stack.pop_all().close)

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


def _after_step(copies: Copies, optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if not torch.compiler.is_compiling():  # A compiled step counts its writes.
        copies.note_step(optimizer)
