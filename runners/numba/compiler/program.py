"""A list of jobs, built once from the shapes and strides of their inputs, and then run many times."""

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import attrs
import numpy as np

from ir.dtype import Array
from runners.numba.compiler.emitters import Emitter, code_for, encoded
from runners.numba.compiler.machine import Code
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import Buffer, View, Weight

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
    """Gathers the jobs of a program. Nothing runs meanwhile."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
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
        """``make(builder, *arguments)``: ahead of the first run if its views are constant, and else on each run."""
        if not all(argument.is_constant for argument in arguments if isinstance(argument, View)):
            return make(self, *arguments)
        view = _derived(self.pool, make, arguments)
        self.slot_of(view.buffer)  # Even if no job reads it, since making it may call for the fallback.
        return view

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
        self._tables: list[Array] = []
        self._weights: list[tuple[int, Weight]] = []
        self._scratch: list[tuple[int, int]] = []
        self._scratch_bytes = 0
        outside = {view.buffer for view in (*inputs, *results)}
        for buffer, slot in builder.slots.items():
            if isinstance(buffer, Weight):
                self._weights.append((slot, buffer))
            elif buffer.array is not None:
                self._tables.append(buffer.array)
                self._addresses[slot] = buffer.array.ctypes.data
            elif buffer not in outside:
                self._scratch.append((slot, self._scratch_bytes))
                self._scratch_bytes += buffer.size + -buffer.size % _ALIGNMENT

    def run(self, arrays: Sequence[Array], weights: "Weights", out: Array | None = None) -> list[Array] | None:
        """The results, or None if a kernel called for the fallback. One that is laid out like ``out`` goes there."""
        addresses = type(self._addresses).from_buffer_copy(self._addresses)
        try:
            for slot, weight in self._weights:
                addresses[slot] = weights[weight]
        except NotCompilableError:
            return None
        for index, slot in self._inputs:
            addresses[slot] = arrays[index].ctypes.data
        results = []
        for view, slot, strides in self._results:
            if out is not None and out.flags.aligned and View.of(out, view.buffer) == view:
                addresses[slot] = out.ctypes.data
                results.append(out)
            else:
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


class Weights(dict[Weight, int]):
    """The addresses of one step's constant operands, and of what its programs derive from them, which it keeps."""

    def __init__(self, operands: Mapping[Weight, Array], pool: Pool, derive: Derive) -> None:
        self._pool, self._derive = pool, derive
        self._arrays: dict[Weight, Array | None] = dict(operands)

    def __missing__(self, weight: Weight) -> int:
        return self.setdefault(weight, self._array(weight).ctypes.data)

    def _array(self, weight: Weight) -> Array:
        if weight not in self._arrays:
            sources = [self._array(cast(Weight, one.buffer)) for one in weight.arguments if isinstance(one, View)]
            layouts = [attrs.astuple(x, recurse=False)[1:] if isinstance(x, View) else x for x in weight.arguments]
            try:
                array = self._derive((weight.source, *layouts), sources, functools.partial(self._made, weight))
            except NotCompilableError:
                array = None
            self._arrays.setdefault(weight, array)
        if (array := self._arrays[weight]) is None:
            raise NotCompilableError
        return array

    def _made(self, weight: Weight) -> Array:
        assert callable(weight.source)
        result = weight.source(builder := Builder(self._pool), *weight.arguments)
        if (results := Program(builder, [], [result]).run([], self)) is None:
            raise NotCompilableError
        return results[0]


@functools.lru_cache(1024)
def _derived(pool: Pool, make: Callable[..., View], arguments: tuple[Hashable, ...]) -> View:
    """The layout of a derived weight. Programs that ask for the same one get the same ``Weight``."""
    return attrs.evolve(make(Builder(pool), *arguments), buffer=Weight(source=make, arguments=arguments))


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
