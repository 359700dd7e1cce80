"""Gives modules their paths, and parameters and buffers their names."""

import collections
import itertools
import sys
import traceback
import weakref
from collections.abc import Iterator

import torch
from torch.nn import Module

from ir.tree import unique_name

State = dict[str, torch.Tensor]


class Models:
    """The models that the program has called. It keeps none of them alive.

    Paths start at a model, as those of ``from_torch`` do. If an earlier model has taken its names, they start with the
    name of its class.

    Attributes:
        ended: The parameters and buffers of models that no longer exist, for the recorder to take.
    """

    def __init__(self) -> None:
        self._members: weakref.WeakKeyDictionary[Module, tuple[str, State]] = weakref.WeakKeyDictionary()
        self._taken: set[str] = set()
        self._endings: list[weakref.finalize[[State], Module]] = []
        self.ended: collections.deque[State] = collections.deque()

    def path(self, module: Module) -> str | None:
        """With dots, or None if it is part of no known model."""
        member = self._members.get(module)
        return member[0] if member else None

    def add(self, module: Module) -> State:
        """Learns the model that ``module`` is part of. Returns the parameters and buffers that are new."""
        model = _owner(module)
        known = {id(tensor) for part in model.modules() if part in self._members for _, tensor in _state(part)}
        new = [(name, tensor) for name, tensor in _state(model) if id(tensor) not in known]
        names = {name.partition(".")[0] for name, _ in new}
        prefix = unique_name(type(model).__name__, self._taken) if names & self._taken else ""
        self._taken |= {prefix} if prefix else names
        state: State = {}
        self._members.update({part: (path, state) for path, part in model.named_modules(prefix=prefix)})
        self._endings = [
            *(one for one in self._endings if one.alive),
            weakref.finalize(model, self.ended.append, state),
        ]
        fresh = {id(tensor) for _, tensor in new}
        return {name: tensor for name, tensor in self.state(model).items() if id(tensor) in fresh}

    def state(self, module: Module) -> State:
        """The parameters and buffers that a known module has now. They are remembered as its model's last."""
        path, last = self._members[module]
        last.update(state := dict(_state(module, path)))
        return state

    def end(self) -> None:
        """Takes every model for ended. Calling a finalizer would do nothing once Python has begun to exit."""
        self.ended.extend(detached[2][0] for ending in self._endings if (detached := ending.detach()))


def has_state(module: Module) -> bool:
    return next(_state(module), None) is not None


def _state(module: Module, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    return itertools.chain(module.named_parameters(path), module.named_buffers(path))


def _owner(module: Module) -> Module:
    """The model whose method, such as ``generate``, calls ``module``, which is a part of it; or ``module`` itself."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        caller = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(caller, Module) and caller is not module and any(part is module for part in caller.modules()):
            module = caller
    return getattr(module, "_orig_mod", module)  # From inside torch.compile's wrapper.
