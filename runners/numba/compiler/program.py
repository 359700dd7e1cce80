"""A list of jobs, built once from the shapes and strides of their inputs, and then run many times."""

import ctypes
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import attrs
import numpy as np

from ir.dtype import Array
from runners.gate import current
from runners.numba.compiler.arena import ALIGNMENT, aligned_memory, laid_out, scratch
from runners.numba.compiler.emitters import Emitter, code_for, encoded
from runners.numba.compiler.machine import Code
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import Buffer, View, Weight

_CALL_BYTES = 64 << 20  # Once jobs have used so much memory, Python gets a turn, for Ctrl-C or a server's gate.
_SCRATCH = Buffer()  # Stands for the arena, which holds the intermediate results.


class NotCompilableError(Exception):
    """The compiled kernels do not handle these shapes or options."""


@attrs.frozen
class _Job:
    words: Array
    address: int
    shared: bool
    code: Code


class _Step(NamedTuple):
    """Some jobs, and for each of their slots a buffer and an offset in bytes. Without a buffer, that is an address."""

    jobs: list[_Job]
    slots: Sequence[tuple[Buffer | None, int]]


class Builder:
    """Gathers the jobs of a program. Nothing runs meanwhile."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._jobs: list[_Job] = []
        self._slots: dict[Buffer, int] = {}

    def launch(self, emitter: Emitter, grid: Sequence[int], *arguments: Any, **static: Hashable) -> None:
        """Adds a job: a call of ``emitter``'s code for each index in ``grid``, in any order and on any thread."""
        tasks = math.prod(grid)
        if not tasks:
            return
        words = [0, tasks]
        code = code_for(emitter, encoded([grid, *arguments], words, self._slot_of), tuple(static.items()))
        words[0] = code.address
        array = np.array(words, np.int64)
        self._jobs.append(_Job(array, array.ctypes.data, tasks > 1, code))

    def once(self, make: Callable[..., View], *arguments: Hashable) -> View:
        """``make(builder, *arguments)``: ahead of the first run if its views are constant, and else on each run."""
        if not all(argument.is_constant for argument in arguments if isinstance(argument, View)):
            return make(self, *arguments)
        view = _derived(self.pool, make, arguments)
        self._slot_of(view.buffer)  # Even if no job reads it, since making it may call for the fallback.
        return view

    def program(self, inputs: Sequence[View], results: Sequence[View]) -> "Program":
        slots = [(buffer, 0) if buffer.array is None else (None, buffer.array.ctypes.data) for buffer in self._slots]
        return Program(self.pool, [_Step(self._jobs, slots)], inputs, results, self._slots)

    def _slot_of(self, buffer: Buffer) -> int:
        """Where a buffer's address is put for the kernels. Slot 0 is for the flag that ``fall_back_if`` sets."""
        return self._slots.setdefault(buffer, len(self._slots) + 1)


class Linker:
    """Joins programs into one, in which some read the results of others."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._steps: list[_Step] = []
        self._kept: list[object] = []

    def add(self, program: "Program", inputs: Sequence[View], weights: Mapping[Weight, int]) -> list[View]:
        """Views of the program's results. ``inputs`` must have the strides that it was built for."""
        places: dict[Buffer | None, tuple[Buffer | None, int]] = {
            own.buffer: (view.buffer, view.offset * view.dtype.itemsize)
            for own, view in zip(program.inputs, inputs, strict=True)
        }

        def placed(buffer: Buffer) -> tuple[Buffer | None, int]:
            if type(buffer) is Weight:
                return None, weights[buffer]
            return places.get(buffer) or places.setdefault(buffer, (Buffer(buffer.size), 0))

        ((jobs, slots),) = program.steps
        self._steps.append(_Step(jobs, [slot if slot[0] is None else placed(slot[0]) for slot in slots]))
        self._kept += program, weights
        return [View(cast(Buffer, placed(x.buffer)[0]), x.dtype, x.shape, x.strides) for x in program.results]

    def program(self, inputs: Sequence[View], results: Sequence[View]) -> "Program":
        return Program(self.pool, self._steps, inputs, results, self._kept)


class Program:
    """Steps, with a place for each of their buffers. It keeps nothing between runs, so threads may share it.

    Args:
        results: Each is all of a buffer that the steps fill.
        kept: What owns the memory at the steps' addresses.
    """

    def __init__(
        self, pool: Pool, steps: list[_Step], inputs: Sequence[View], results: Sequence[View], kept: object
    ) -> None:
        self.steps, self.inputs, self.results, self._pool, self._kept = steps, inputs, results, pool, kept
        self._strides = [[stride * view.dtype.itemsize for stride in view.strides] for view in results]
        used = [[buffer for buffer, _ in step.slots if buffer is not None] for step in steps]
        self._weights = list({buffer: None for step in used for buffer in step if isinstance(buffer, Weight)})
        # An address is one of those that a run finds, plus an offset. The flag is the first word of the scratch.
        found = [None, _SCRATCH, *(view.buffer for view in (*inputs, *results)), *self._weights]
        bases = {buffer: number for number, buffer in enumerate(found)}
        inner, self._scratch_bytes = laid_out([[x for x in step if x not in bases] for step in used], ALIGNMENT)
        table = [
            (bases[buffer], offset) if buffer in bases else (1, inner[cast(Buffer, buffer)] + offset)
            for step in steps
            for buffer, offset in [(_SCRATCH, 0), *step.slots]
        ]
        self._bases, self._offsets = np.array(table, np.int64).T.copy()
        self._calls = _pool_calls(steps, used)

    def run(
        self, arrays: Sequence[Array], weights: Mapping[Weight, int], out: Array | None = None
    ) -> list[Array] | None:
        """The results, or None if a kernel called for the fallback. One that is laid out like ``out`` goes there."""
        try:
            constants = [weights[weight] for weight in self._weights]  # First, since making one uses the scratch.
        except NotCompilableError:
            return None
        _memory, _, start = scratch(self._scratch_bytes)
        bases, results = [0, start, *[array.ctypes.data for array in arrays]], []
        for view, strides in zip(self.results, self._strides, strict=True):
            if out is not None and out.flags.aligned and View.of(out, view.buffer) == view:
                result, address = out, out.ctypes.data
            else:
                memory, skipped, address = aligned_memory(view.buffer.size)
                result = np.ndarray(view.shape, view.dtype, memory, skipped, strides)
            bases.append(address)
            results.append(result)
        table = np.array(bases + constants, np.int64)[self._bases] + self._offsets
        flag, address = ctypes.c_int64.from_address(start), ctypes.addressof(ctypes.c_char.from_buffer(table.data))
        flag.value = 0
        for _, jobs, shared in self._calls if current.gate is None else current.gate.admitted(self._calls):
            self._pool.run(jobs, address, shared=shared)
            if flag.value:
                return None
        return results


def _pool_calls(steps: list[_Step], used: list[list[Buffer]]) -> list[tuple[Array, int, bool]]:
    """The jobs in lists as the pool takes them, each with its address and whether it has work for several threads."""
    lists: list[list[tuple[_Job, int]]] = []
    size, slot = _CALL_BYTES, 0
    for step, buffers in zip(steps, used, strict=True):
        if size >= _CALL_BYTES:
            lists.append([])
            size = 0
        lists[-1] += [(job, slot) for job in step.jobs]
        size, slot = size + sum([buffer.size for buffer in buffers]), slot + 1 + len(step.slots)
    calls = []
    for jobs in lists:
        words = np.array([len(jobs), *[word for job, slot in jobs for word in (job.address, slot)]], np.int64)
        calls.append((words, words.ctypes.data, any(job.shared for job, _ in jobs)))
    return calls


@functools.lru_cache(1024)
def _derived(pool: Pool, make: Callable[..., View], arguments: tuple[Hashable, ...]) -> View:
    """The layout of a derived weight. Programs that ask for the same one get the same ``Weight``."""
    return attrs.evolve(make(Builder(pool), *arguments), buffer=Weight(source=make, arguments=arguments))
