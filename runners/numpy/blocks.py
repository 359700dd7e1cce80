"""Working through large arrays piece by piece, so that scratch memory stays small and in the cache."""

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


def blocks(shape: Shape, cells: int) -> Iterator[Block]:
    """Cuts ``shape`` into blocks of like size, each of at most ``cells`` (or 1) and contiguous in C order."""
    if 0 in shape:
        return
    axis = next(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) <= max(cells, 1))
    whole = (slice(None),) * (len(shape) - axis)
    if axis == 0:
        yield whole
        return
    size = shape[axis - 1]
    count = -(-size // (max(cells, 1) // math.prod(shape[axis:])))
    step = -(-size // count)
    for outer in itertools.product(*map(range, shape[: axis - 1])):
        for start in range(0, size, step):
            yield (*(slice(index, index + 1) for index in outer), slice(start, start + step), *whole)


@contextlib.contextmanager
def unbuffered() -> Iterator[None]:
    """Halves the time of a broadcast over rows of 512 to 4096 cells, which NumPy would first copy into its buffers."""
    previous = np.setbufsize(1024)
    try:
        yield
    finally:
        np.setbufsize(previous)


def scratch(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """An uninitialised array that is good until this thread asks again. Reuse spares the page faults of new memory."""
    size = math.prod(shape) * dtype.itemsize
    if size > SCRATCH_BYTES:
        return np.empty(shape, dtype)
    if not hasattr(_local, "buffer"):
        _local.buffer = np.empty(SCRATCH_BYTES, np.uint8)
    return np.ndarray(shape, dtype, _local.buffer)
