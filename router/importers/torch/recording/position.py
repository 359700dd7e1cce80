"""Where the program is: its line, its module, its step, and in a backward pass the forward op's."""

import functools
import os
import sys
import threading
import weakref
from types import FrameType

import torch
from torch.nn import Module

from ir import Origin
from ir.lru import LruCache

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OPTIMIZERS = _TORCH + "optim" + os.sep
_LIBRARIES = (_TORCH, os.path.dirname(__file__) + os.sep, "<frozen ")
_NODES = 1 << 16

# Autograd numbers its nodes as it makes them. There is no public way to ask for a number, or for the node that runs.
_next_node = torch._C._autograd._get_sequence_nr
_running_node = torch._C._current_autograd_node


class _Thread(threading.local):
    def __init__(self) -> None:
        self.modules: list[tuple[Module, str, bool]] = []  # With its scope, and whether a backward pass called it.
        self.next_node: int = _next_node()
        self.last = self.last_backward = Origin("", 0)


class Position:
    """A step ends when a model is called again, or when autograd tracks an op after an optimiser's step."""

    def __init__(self) -> None:
        self._thread = _Thread()
        self._nodes = LruCache[int, Origin](_NODES)
        self._called: weakref.WeakSet[Module] = weakref.WeakSet()
        self._has_optimized = False
        self.step = 1

    @property
    def depth(self) -> int:
        return len(self._thread.modules)

    @property
    def scope(self) -> str:
        modules = self._thread.modules
        return modules[-1][1] if modules else ""

    def call_model(self, model: Module) -> None:
        if _running_node() is None:
            if model in self._called or self._has_optimized:
                self._next_step()
            self._called.add(model)

    def optimized(self) -> None:
        self._has_optimized = True

    def enter(self, module: Module, path: str | None) -> None:
        scope = self.scope if path is None else path.replace(".", "/")
        self._thread.modules.append((module, scope, _running_node() is not None))

    def is_in(self, module: Module) -> bool:
        return any(entry[0] is module for entry in reversed(self._thread.modules))

    def leave(self, module: Module) -> None:
        """Also leaves any module inside it that Ctrl-C cut short."""
        while self._thread.modules.pop()[0] is not module:
            pass

    def origin(self) -> Origin:
        """That of an op which runs now. Each op must ask, so that autograd's new nodes are put down to it."""
        thread, node, next_node = self._thread, _running_node(), _next_node()
        if next_node > thread.next_node and self._has_optimized and node is None:
            self._next_step()
        if node is None or (thread.modules and thread.modules[-1][2]):  # The latter is a checkpoint's second run.
            origin = _origin(*_users_line(), self.scope, node is not None, self.step)
        else:
            # A node that adds to a parameter's gradient has no number, and runs right after the one that made that.
            forward = thread.last_backward = self._nodes.get(node._sequence_nr(), thread.last_backward)
            origin = _origin(forward.file, forward.line, forward.scope, True, self.step)
        for number in range(thread.next_node, next_node):  # A write through a view gets more nodes after its op.
            self._nodes.store(number, origin if number == next_node - 1 else thread.last)
        thread.next_node, thread.last = next_node, origin
        return origin

    def _next_step(self) -> None:
        self.step += 1
        self._called.clear()
        self._has_optimized = False


def is_in_optimizer() -> bool:
    """Whether one of PyTorch's optimisers is the caller, with no code of the user's in between."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (path := frame.f_code.co_filename).startswith(_LIBRARIES):
        if path.startswith(_OPTIMIZERS):
            return True
        frame = frame.f_back
    return False


def _users_line() -> tuple[str, int]:
    """The innermost line outside PyTorch."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno or 0) if frame else ("", 0)


@functools.lru_cache(1024)
def _origin(path: str, line: int, scope: str, backward: bool, step: int) -> Origin:
    return Origin(os.path.basename(path), line, scope, backward, step)
