"""One pool of threads for all kernels.

All threads go through a list of jobs together, without Python. Each job is cut into a share for each thread, and a
share into chunks. A thread claims its own chunks first, so it mostly reads what it wrote in the job before, and the
weights that it read in the run before. Then it helps the others. So the caller never waits for a worker that has not
begun, and the work gets done even if none wakes, as after a fork. Between lists a worker spins for a millisecond or so
before it sleeps: the next one is mostly microseconds away, and waking takes longer than that.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir as llvm

from runners.forks import after_fork
from runners.numba.compiler.flow import either, span, until, when
from runners.numba.compiler.machine import compiled
from runners.numba.compiler.maths import min_of
from runners.numba.compiler.memory import Index, MemRef
from runners.numba.compiler.values import BOOL, INDEX, POINTER, Value, Variable, call, ir_builder, type_of, typed

ENTRY_PARAMETERS = [POINTER, POINTER, type_of(INDEX), type_of(INDEX)]
"""A kernel's job, the addresses of its buffers, and the first and the end of the tasks to do."""

CODE, TASKS, ARGUMENTS = range(3)
"""The words of a job: its kernel's address, its count of tasks, and then its arguments."""

_LINE = 16  # Words that different threads change lie this far apart.
_THREADS, _SERIAL, _JOBS, _TABLE, _INSIDE, _DONE, _CLAIMED = 0, 1, 2, 3, _LINE, 2 * _LINE, 3 * _LINE
"""The words of the control block. ``_SERIAL`` is odd while workers may join a list. Each share has a ``_CLAIMED``."""

_CHUNKS = 16  # The most in a share.
_MAX_SPINS = 4000
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._lead, self._follow, self._run_alone = map(_native, (_lead, _follow, _run_alone))
        self._reset()
        after_fork(self, Pool._reset)

    def _reset(self) -> None:
        self._control = (ctypes.c_int64 * (_CLAIMED + _LINE * self.threads))(self.threads)
        self._busy = threading.Lock()
        self._asleep: list[threading.Lock] = []
        self._started = 1

    def run(self, jobs: int, table: int, *, shared: bool) -> None:
        """Runs a list of jobs. If the workers are busy with another caller's, this thread runs it alone.

        Args:
            jobs: The address of their count and then, for each, its address and where its part of the table starts.
            table: The address of the addresses of their buffers.
        """
        if not shared or self.threads == 1 or self._busy.locked():
            self._run_alone(None, jobs, table)
            return
        with self._busy:
            if self._started < self.threads:
                self._start_workers()
            while self._asleep:
                self._asleep.pop().release()
            self._lead(self._control, jobs, table)

    def _start_workers(self) -> None:
        with contextlib.suppress(RuntimeError):  # No thread can be started. The next list tries again.
            while self._started < self.threads:
                threading.Thread(target=self._work, args=[self._started], name="opstream kernels", daemon=True).start()
                self._started += 1

    def _work(self, number: int) -> None:
        wakeup = threading.Lock()
        wakeup.acquire()
        while True:
            self._follow(self._control, number, None)
            if not self._busy.locked():  # A list may have begun while this thread waited for the GIL.
                self._asleep.append(wakeup)
                wakeup.acquire()


pool_of: Callable[[int], Pool] = functools.cache(Pool)


@functools.cache
def _native(write: Callable[[MemRef, Value, Value], None]) -> Any:
    """A function of the control block and two words, which releases the GIL while it runs."""

    def body(control: Any, *words: Any) -> None:
        write(words_at(control), *[Value(word, INDEX) for word in words])

    code = compiled(write.__name__, [POINTER, type_of(INDEX), type_of(INDEX)], body)
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(code.address)
    function.code = code
    return function


def words_at(address: Any) -> MemRef:
    """The array of i64 at a pointer, or at an address that is held as an integer."""
    pointer = ir_builder.get().inttoptr(address.code, POINTER) if isinstance(address, Value) else address
    return MemRef(pointer, INDEX, (0,), (1,))


def _each_job(jobs: Value, table: Value) -> Iterator[tuple[MemRef, MemRef]]:
    """A loop over a list, which gives each job and its buffers."""
    for at in span(1, 2 * (words := words_at(jobs))[0], 2):
        yield words_at(words[at]), words_at(table).shifted(words[at + 1])


def _run_alone(control: MemRef, jobs: Value, table: Value) -> None:
    for job, buffers in _each_job(jobs, table):
        _call_kernel(job, buffers, typed(0, INDEX), job[TASKS])


def _lead(control: MemRef, jobs: Value, table: Value) -> None:
    control[_JOBS], control[_TABLE], control[_DONE] = jobs, table, 0
    for share in span(0, control[_THREADS]):
        control[_CLAIMED + _LINE * share] = 0
    _add(control, _SERIAL, 1)
    _take_part(control, typed(0, INDEX))
    _add(control, _SERIAL, 1)
    _wait_until(lambda: _load(control, _INSIDE).equals(0))


def _follow(control: MemRef, thread: Value, unused: Value) -> None:
    idle, latest = Variable(0), Variable(0)
    for _ in until(lambda: idle > _MAX_SPINS):
        serial = _load(control, _SERIAL)
        for is_new in either((serial % 2).equals(1) & serial.differs(latest)):
            if not is_new:
                idle.set(idle + 1)
                call(_YIELD, llvm.IntType(32))
                continue
            _add(control, _INSIDE, 1)
            with when(_load(control, _SERIAL).equals(serial)):  # Only now is the list sure to last.
                _take_part(control, thread)
            _add(control, _INSIDE, -1)
            latest.set(serial)
            idle.set(0)


def _take_part(control: MemRef, thread: Value) -> None:
    """The counters run on from job to job, so each thread can tell by itself where they stand when a job begins."""
    threads, begun, goal = control[_THREADS], Variable(0), Variable(0)
    for job, buffers in _each_job(control[_JOBS], control[_TABLE]):
        for is_small in either((tasks := job[TASKS]).equals(1)):
            if is_small:
                with when(thread.equals(0)):
                    _call_kernel(job, buffers, typed(0, INDEX), tasks)
                    _add(control, _DONE, 1)
                goal.set(goal + 1)
                continue
            each, done = min_of((tasks + threads - 1) // threads, _CHUNKS), Variable(0)
            for turn in span(0, threads):
                share = (thread + turn) % threads
                for claimed in _claims(control.part(_CLAIMED + _LINE * share), begun + each):
                    chunk, chunks = share * each + claimed - begun, threads * each
                    _call_kernel(job, buffers, chunk * tasks // chunks, (chunk + 1) * tasks // chunks)
                    done += 1
            _add(control, _DONE, done)
            begun += each
            goal.set(goal + threads * each)
        _wait_until(lambda: _load(control, _DONE) >= goal)


def _claims(counter: MemRef, end: Value) -> Iterator[Value]:
    """A loop that counts up to ``end`` along with other threads, and gives the numbers that fall to this one."""
    seen = Variable(0)

    def is_over() -> Value:
        seen.set(_load(words_at(counter.address), 0))
        return seen >= end

    for _ in until(is_over):
        outcome = ir_builder.get().cmpxchg(counter.address, seen.code, (seen + 1).code, "seq_cst")
        with when(Value(ir_builder.get().extract_value(outcome, 1), BOOL)):
            yield seen


def _wait_until(condition: Callable[[], Value]) -> None:
    for _ in until(condition):
        call(_YIELD, llvm.IntType(32))


def _call_kernel(job: MemRef, buffers: MemRef, first: Value, end: Value) -> None:
    kind = llvm.FunctionType(llvm.VoidType(), ENTRY_PARAMETERS).as_pointer()
    kernel = ir_builder.get().inttoptr(job[CODE].code, kind)
    ir_builder.get().call(kernel, [job.address, buffers.address, first.code, end.code])


def _load(control: MemRef, index: Index) -> Value:
    return Value(ir_builder.get().load_atomic(control.part(index).address, "seq_cst", 8, typ=type_of(INDEX)), INDEX)


def _add(control: MemRef, index: Index, term: Index) -> None:
    ir_builder.get().atomic_rmw("add", control.part(index).address, typed(term, INDEX).code, "seq_cst")
