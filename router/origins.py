"""Finds the user's line and scope for each op."""

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType

import attrs
import numpy as np

import ir
from ir import InvalidOpError, Origin

_PACKAGES = tuple(os.path.dirname(path) + os.sep for path in (__file__, ir.__file__, np.__file__))


class _ThreadState(threading.local):
    """Each thread has its own context variable, because a new thread may permanently inherit its parent's context.

    The scope is still a context variable, because coroutines share a thread.
    """

    def __init__(self) -> None:
        self.scope = contextvars.ContextVar("scope", default="")
        self.fixed: Origin | None = None


_thread = _ThreadState()


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Labels the ops recorded inside with ``name``. Scopes nest, with ``/`` between them. Also a decorator."""
    if not isinstance(name, str):
        raise InvalidOpError(f"a scope's name must be a string, not {name!r}")
    token = _thread.scope.set(_joined(_thread.scope.get(), name))
    try:
        yield
    finally:
        _thread.scope.reset(token)


def current_scope() -> str:
    return _thread.scope.get()


@contextlib.contextmanager
def attributed_to(origin: Origin) -> Iterator[None]:
    """Sets the origin of the ops recorded inside, instead of their caller's line. For importers."""
    outer, _thread.fixed = _thread.fixed, origin
    try:
        yield
    finally:
        _thread.fixed = outer


def caller_origin(skip: int = 1) -> Origin | None:
    """The nearest caller outside ``router``, ``ir`` and NumPy. The first ``skip`` frames are inside them."""
    if fixed := _thread.fixed:
        return fixed
    frame: FrameType | None = sys._getframe(skip)  # noqa: SLF001  # Python's documented way, and the fastest.
    while frame is not None:
        if origin := _user_origin(frame.f_code.co_filename, frame.f_lineno, _thread.scope.get()):
            return origin
        frame = frame.f_back
    return None


def in_current_scope(origin: Origin | None) -> Origin | None:
    """The origin of an op that is recorded again, inside the current scope."""
    outer = _thread.scope.get()
    if not outer:
        return origin
    return attrs.evolve(origin, scope=_joined(outer, origin.scope)) if origin else Origin("", 0, outer)


def _joined(outer: str, inner: str) -> str:
    return f"{outer}/{inner}" if outer and inner else outer or inner


@functools.lru_cache(maxsize=1 << 14)
def _user_origin(path: str, line: int | None, scope: str) -> Origin | None:
    return None if path.startswith(_PACKAGES) else Origin(os.path.basename(path), line or 0, scope)
