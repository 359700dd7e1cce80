"""What a server allows, and what the machine has."""

import contextlib
import ctypes
import os

import attrs


def default_memory() -> int:
    """Half of this machine's memory, or of its container's if that is less."""
    sizes = []
    if hasattr(os, "sysconf"):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    try:
        with open("/sys/fs/cgroup/memory.max") as file:
            sizes.append(int(file.read()))
    except (OSError, ValueError):
        pass
    return min(sizes, default=8 << 30) // 2


@attrs.frozen(kw_only=True)
class Limits:
    """Sizes are in bytes and times in seconds.

    Attributes:
        memory: For all clients together: tensors, prepared graphs, messages and kernels' scratch.
        client_memory: For one client.
        frame: For one tensor that a client sends.
        connections: Clients at once, with those that may still come back.
        handshake: From a new connection until it has proved who it is.
        grace: How long a client's tensors are kept after its connection breaks.
    """

    memory: int = attrs.field(factory=default_memory)
    client_memory: int = 1 << 62
    frame: int = 16 << 30
    connections: int = 256
    handshake: float = 10
    grace: float = 30


def release_free_memory() -> None:
    """Returns freed memory to the system, where the C library is one that would otherwise keep it."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
