"""A forked child has its parent's locks, files and sockets, but only one of its threads."""

import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_owners: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def after_fork(owner: T, reset: Callable[[T], None]) -> None:
    """Has each child call ``reset(owner)`` as it starts. This does not keep ``owner`` alive."""
    _owners[owner] = reset


def _reset_all() -> None:
    for owner, reset in list(_owners.items()):
        reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
