"""Gives modules their paths, and parameters and buffers their names."""

import collections
import itertools
import sys
import traceback
import weakref

import attrs
import torch
from torch.nn import Module

from ir.tree import unique_name

State = dict[str, torch.Tensor]


@attrs.define
class _Member:
    """A module's path, with dots, and the parameters and buffers that it had itself when it was last seen."""

    path: str
    state: State = attrs.field(factory=dict)


class Models:
    """The models that the program has called. It keeps none of them alive.

    Paths start at a model, as those of ``from_torch`` do. If an earlier model has taken its names, they start with the
    name of its class. A wrapper that adds no weights, such as ``model[:2]``, changes no path.

    Attributes:
        ended: The parameters and buffers of modules that no longer exist, for the recorder to take.
    """

    def __init__(self) -> None:
        self._members: weakref.WeakKeyDictionary[Module, _Member] = weakref.WeakKeyDictionary()
        self._taken: set[str] = set()
        self._endings: list[weakref.finalize[[State], Module]] = []
        self.ended: collections.deque[State] = collections.deque()

    def path(self, module: Module) -> str | None:
        """None if it is part of no known model."""
        member = self._members.get(module)
        return member.path if member else None

    def add(self, module: Module) -> State:
        """Learns the model that ``module`` is part of. Returns the parameters and buffers that are new."""
        model = _owner(module)
        known = {id(one) for part in model.modules() if part in self._members for one in _state(part).values()}
        new = {name: tensor for name, tensor in _state(model, recurse=True).items() if id(tensor) not in known}
        if (prefix := self.path(model)) is None:
            names = {name.partition(".")[0] for name in new}
            prefix = unique_name(type(model).__name__, self._taken) if names & self._taken else ""
            self._taken |= {prefix} if prefix else names
        self._endings = [ending for ending in self._endings if ending.alive]
        for path, part in model.named_modules(prefix=prefix):
            if part not in self._members:
                self._members[part] = member = _Member(path)
                self._endings.append(weakref.finalize(part, self.ended.append, member.state))
            elif new:
                self._members[part].path = path
        return {f"{prefix}.{name}".lstrip("."): tensor for name, tensor in new.items()}

    def state(self, module: Module) -> State:
        """The parameters and buffers that ``module`` and its known parts have now. They are remembered as the last."""
        found: State = {}
        for part in module.modules():
            if member := self._members.get(part):
                member.state.clear()
                member.state.update(_state(part, member.path))
                found |= member.state
        return found

    def end(self) -> None:
        """Takes every module for ended. Calling a finalizer would do nothing once Python has begun to exit."""
        self.ended.extend(detached[2][0] for ending in self._endings if (detached := ending.detach()))


def has_state(module: Module) -> bool:
    return next(itertools.chain(module.parameters(), module.buffers()), None) is not None


def _state(module: Module, path: str = "", *, recurse: bool = False) -> State:
    return dict(itertools.chain(module.named_parameters(path, recurse), module.named_buffers(path, recurse)))


def _owner(module: Module) -> Module:
    """The model whose method, such as ``generate``, calls ``module``, which is a part of it; or ``module`` itself."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        caller = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(caller, Module) and caller is not module and any(part is module for part in caller.modules()):
            module = caller
    return getattr(module, "_orig_mod", module)  # From inside torch.compile's wrapper.
