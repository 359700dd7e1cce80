"""Has the C library give memory back, for a process that serves one client after another."""

import contextlib
import ctypes

_M_ARENA_MAX = -8


def release_free_memory() -> None:
    """Returns freed memory to the system, if the C library is one that keeps it."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def share_one_heap() -> None:
    """Keeps glibc from giving each thread a heap, whose free end ``release_free_memory`` could not return."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL("libc.so.6").mallopt(_M_ARENA_MAX, 1)
