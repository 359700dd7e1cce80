"""Splits large arrays into blocks, so that scratch memory stays small and in the cache."""

import contextlib
import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ir.dtype import Array
from ir.tensor import Shape

Block: TypeAlias = tuple[slice, ...]

SCRATCH_BYTES = 8 << 20

_local = threading.local()


def blocks(shape: Shape, max_size: int) -> Iterator[Block]:
    """Cuts ``shape`` into blocks of similar size, each of at most ``max_size`` (or 1), contiguous in C order."""
    if 0 in shape:
        return
    axis = next(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) <= max(max_size, 1))
    whole = (slice(None),) * (len(shape) - axis)
    if axis == 0:
        yield whole
        return
    size = shape[axis - 1]
    count = -(-size // (max(max_size, 1) // math.prod(shape[axis:])))
    step = -(-size // count)
    for outer in itertools.product(*map(range, shape[: axis - 1])):
        for start in range(0, size, step):
            yield (*(slice(index, index + 1) for index in outer), slice(start, start + step), *whole)


@contextlib.contextmanager
def unbuffered() -> Iterator[None]:
    """Halves the time of a broadcast on rows of 512 to 4096 elements, which NumPy would first copy to its buffers."""
    previous = np.setbufsize(1024)
    try:
        yield
    finally:
        np.setbufsize(previous)


def scratch(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """An uninitialised array that is valid until this thread's next call. Reuse avoids page faults."""
    size = math.prod(shape) * dtype.itemsize
    if size > SCRATCH_BYTES:
        return np.empty(shape, dtype)
    if not hasattr(_local, "buffer"):
        _local.buffer = np.empty(SCRATCH_BYTES, np.uint8)
    return np.ndarray(shape, dtype, _local.buffer)
