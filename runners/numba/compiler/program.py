"""A list of jobs, built once from the shapes and strides of their inputs, and then run many times."""

import ctypes
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir.dtype import Array
from runners.numba.compiler.emitters import Emitter, code_for, encoded
from runners.numba.compiler.machine import Code
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import Buffer, View

Derive: TypeAlias = Callable[[Hashable, Sequence[Array], Callable[[], Array]], Array]
"""Given a recipe, its source arrays and a function: the function's result, or an equal one that exists."""

_ALIGNMENT = 64
_KEPT_SCRATCH = 64 << 20
_CHUNKS_PER_THREAD = 16

_local = threading.local()


class NotCompilableError(Exception):
    """The compiled kernels do not handle these shapes or options."""


@attrs.frozen
class _Job:
    words: Array
    address: int
    shared: bool
    code: Code


class Builder:
    """Gathers the jobs of a program. Nothing runs meanwhile, except what depends on constants alone."""

    def __init__(self, pool: Pool, derive: Derive) -> None:
        self.pool, self._derive = pool, derive
        self.jobs: list[_Job] = []
        self.slots: dict[Buffer, int] = {}

    def launch(self, emitter: Emitter, grid: Sequence[int], *arguments: Any, **static: Hashable) -> None:
        """Adds a job: a call of ``emitter``'s code for each index in ``grid``, in any order and on any thread."""
        tasks = math.prod(grid)
        if not tasks:
            return
        words = [0, tasks, min(tasks, _CHUNKS_PER_THREAD * self.pool.threads)]
        code = code_for(emitter, encoded([grid, *arguments], words, self.slot_of), tuple(static.items()))
        words[0] = code.address
        array = np.array(words, np.int64)
        self.jobs.append(_Job(array, array.ctypes.data, tasks > 1, code))

    def once(self, make: Callable[..., View], *arguments: Hashable) -> View:
        """``make(builder, *arguments)``: right now if the views among them are constant, and else on each run."""
        views = [argument for argument in arguments if isinstance(argument, View)]
        sources = [view.buffer.array for view in views if view.buffer.array is not None]
        if len(sources) < len(views):
            return make(self, *arguments)

        def run() -> Array:
            builder = Builder(self.pool, self._derive)
            if (results := Program(builder, [], [make(builder, *arguments)]).run([])) is None:
                raise NotCompilableError
            return results[0]

        recipe = make, *[attrs.astuple(one, recurse=False)[1:] if isinstance(one, View) else one for one in arguments]
        return View.of(self._derive(recipe, sources, run))

    def slot_of(self, buffer: Buffer) -> int:
        """Where a buffer's address is put for the kernels. Slot 0 is the flag that ``fall_back_if`` sets."""
        return self.slots.setdefault(buffer, len(self.slots) + 1)


class Program:
    """It keeps nothing from one run to the next, so threads may share it."""

    def __init__(self, builder: Builder, inputs: Sequence[View], results: Sequence[View]) -> None:
        self._pool, self._jobs, slots = builder.pool, builder.jobs, builder.slots
        self._inputs = [(at, slots[view.buffer]) for at, view in enumerate(inputs) if view.buffer in slots]
        self._results = [
            (view, builder.slot_of(view.buffer), [stride * view.dtype.itemsize for stride in view.strides])
            for view in results
        ]
        self._addresses = (ctypes.c_int64 * (len(builder.slots) + 1))()
        self._constants: list[Array] = []
        self._scratch: list[tuple[int, int]] = []
        self._scratch_bytes = 0
        outside = {view.buffer for view in (*inputs, *results)}
        for buffer, slot in builder.slots.items():
            if buffer.array is not None:
                self._constants.append(buffer.array)
                self._addresses[slot] = buffer.array.ctypes.data
            elif buffer not in outside:
                self._scratch.append((slot, self._scratch_bytes))
                self._scratch_bytes += buffer.size + -buffer.size % _ALIGNMENT

    def run(self, arrays: Sequence[Array]) -> list[Array] | None:
        """The results in new memory, or None if a kernel called for the fallback."""
        addresses = type(self._addresses).from_buffer_copy(self._addresses)
        for index, slot in self._inputs:
            addresses[slot] = arrays[index].ctypes.data
        results = []
        for view, slot, strides in self._results:
            memory, skipped, addresses[slot] = _aligned(view.buffer.size)
            results.append(np.ndarray(view.shape, view.dtype, memory, skipped, strides))
        if self._scratch:
            _memory, _, start = _scratch(self._scratch_bytes)
            for slot, offset in self._scratch:
                addresses[slot] = start + offset
        for job in self._jobs:
            self._pool.run(job.address, addresses, shared=job.shared)
            if addresses[0]:
                return None
        return results


def _aligned(size: int) -> tuple[Array, int, int]:
    """New memory, how much of it to skip for ``size`` bytes to start on a cache line, and the address there."""
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return memory, -address % _ALIGNMENT, address + -address % _ALIGNMENT


def _scratch(size: int) -> tuple[Array, int, int]:
    """Memory that is valid until this thread asks again. Reuse keeps it in the cache, and avoids page faults."""
    if size > _KEPT_SCRATCH:
        return _aligned(size)
    if getattr(_local, "size", -1) < size:
        _local.memory, _local.size = _aligned(size), size
    kept: tuple[Array, int, int] = _local.memory
    return kept
