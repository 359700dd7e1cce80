"""Memory for a program's intermediate results, which share it where their lives do not overlap."""

import ctypes
import threading
from collections.abc import Sequence

import numpy as np

from ir.dtype import Array
from runners.numba.compiler.views import Buffer

ALIGNMENT = 64

_KEPT_BYTES = 64 << 20

_local = threading.local()


def laid_out(steps: Sequence[Sequence[Buffer]], start: int) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer that the steps use, in the first gap from ``start`` on; and where the last one ends."""
    last = {buffer: number for number, step in enumerate(steps) for buffer in step}
    offsets: dict[Buffer, int] = {}
    live: dict[Buffer, tuple[int, int]] = {}
    total = start
    for number, step in enumerate(steps):
        for buffer in step:
            if buffer not in offsets:
                at, size = start, buffer.size + -buffer.size % ALIGNMENT
                for begin, end in sorted(live.values()):
                    if at + size <= begin:
                        break
                    at = end
                offsets[buffer], live[buffer], total = at, (at, at + size), max(total, at + size)
        for buffer in step:
            if last[buffer] == number:
                live.pop(buffer, None)
    return offsets, total


def aligned_memory(size: int) -> tuple[Array, int, int]:
    """New memory, how much of it to skip for ``size`` bytes to start on a cache line, and the address there."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return memory, -address % ALIGNMENT, address + -address % ALIGNMENT


def scratch(size: int) -> tuple[Array, int, int]:
    """Memory that is valid until this thread asks again. Reuse keeps it in the cache, and avoids page faults."""
    if size > _KEPT_BYTES:
        return aligned_memory(size)
    if getattr(_local, "size", -1) < size:
        _local.memory, _local.size = aligned_memory(size), size
    kept: tuple[Array, int, int] = _local.memory
    return kept
