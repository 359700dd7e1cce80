"""One pool of threads for all kernels.

A job is cut into chunks, which the caller and the workers claim one by one. So the caller never waits for a worker that
has not begun, and a job gets done even if none wakes, as after a fork. Between jobs a worker spins for a
millisecond or so before it sleeps: the next kernel is mostly microseconds away, and waking takes longer than that.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from llvmlite import ir as llvm

from runners.forks import after_fork
from runners.numba.compiler.flow import either, until, when
from runners.numba.compiler.machine import compiled
from runners.numba.compiler.memory import MemRef
from runners.numba.compiler.values import INDEX, POINTER, Value, Variable, call, ir_builder, type_of, typed

ENTRY_PARAMETERS = [POINTER, POINTER, type_of(INDEX), type_of(INDEX)]
"""A kernel's job, the addresses of its buffers, and the first and the end of the tasks to do."""

CODE, TASKS, CHUNKS, ARGUMENTS = range(4)
"""The words of a job: its kernel's address, its counts of tasks and of chunks, and then its arguments."""

_UNCLAIMED, _JOB, _BUFFERS, _DONE = 0, 1, 2, 16  # Words of the control block. The last has its own cache line.
_MAX_SPINS = 4000
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._run_shared, self._spin, self._run_alone = map(_native, (_run_shared, _spin, _run_alone))
        self._reset()
        after_fork(self, Pool._reset)

    def _reset(self) -> None:
        self._control = (ctypes.c_int64 * 32)()
        self._busy = threading.Lock()
        self._asleep: list[threading.Lock] = []
        self._unstarted = self.threads - 1

    def run(self, job: int, buffers: Any, *, shared: bool) -> None:
        """Runs the job at an address. If the workers are busy with another caller's job, this thread runs it alone."""
        if not shared or self.threads == 1 or self._busy.locked():
            self._run_alone(None, job, buffers)
            return
        with self._busy:
            if self._unstarted:
                self._start_workers()
            while self._asleep:
                self._asleep.pop().release()
            self._run_shared(self._control, job, buffers)

    def _start_workers(self) -> None:
        with contextlib.suppress(RuntimeError):  # No thread can be started. The next job tries again.
            while self._unstarted:
                threading.Thread(target=self._work, name="opstream kernels", daemon=True).start()
                self._unstarted -= 1

    def _work(self) -> None:
        wakeup = threading.Lock()
        wakeup.acquire()
        while True:
            self._spin(self._control, None, None)
            self._asleep.append(wakeup)
            wakeup.acquire()


pool_of: Callable[[int], Pool] = functools.cache(Pool)


@functools.cache
def _native(write: Callable[[MemRef, MemRef, MemRef], None]) -> Any:
    """A function of three addresses, which releases the GIL while it runs."""
    code = compiled(write.__name__, [POINTER] * 3, lambda *addresses: write(*map(words_at, addresses)))
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(code.address)
    function.code = code
    return function


def words_at(address: Any) -> MemRef:
    """The array of i64 at a pointer, or at an address that is held as an integer."""
    pointer = ir_builder.get().inttoptr(address.code, POINTER) if isinstance(address, Value) else address
    return MemRef(pointer, INDEX, (0,), (1,))


def _run_alone(control: MemRef, job: MemRef, buffers: MemRef) -> None:
    _call_kernel(job, buffers, typed(0, INDEX), job[TASKS])


def _run_shared(control: MemRef, job: MemRef, buffers: MemRef) -> None:
    for index, words in ((_JOB, job), (_BUFFERS, buffers)):
        control[index] = Value(ir_builder.get().ptrtoint(words.address, type_of(INDEX)), INDEX)
    control[_DONE] = 0
    _atomic_update("xchg", control, _UNCLAIMED, job[CHUNKS])
    for _ in until(lambda: _atomic_load(control, _DONE).equals(job[CHUNKS])):
        _claim_chunk(control)


def _spin(control: MemRef, *unused: MemRef) -> None:
    idle = Variable(0)
    for _ in until(lambda: idle > _MAX_SPINS):
        idle.set(idle + 1)
        _claim_chunk(control, lambda: idle.set(0))


def _claim_chunk(control: MemRef, on_claim: Callable[[], None] = lambda: None) -> None:
    for some_left in either(_atomic_load(control, _UNCLAIMED) > 0):
        if not some_left:
            call(_YIELD, llvm.IntType(32))
            continue
        left = _atomic_update("sub", control, _UNCLAIMED, 1)
        with when(left > 0):  # The job cannot end until this chunk is done, so only now is it safe to read.
            job = words_at(control[_JOB])
            chunk, tasks, chunks = job[CHUNKS] - left, job[TASKS], job[CHUNKS]
            _call_kernel(job, words_at(control[_BUFFERS]), chunk * tasks // chunks, (chunk + 1) * tasks // chunks)
            _atomic_update("add", control, _DONE, 1)
            on_claim()


def _call_kernel(job: MemRef, buffers: MemRef, first: Value, end: Value) -> None:
    kind = llvm.FunctionType(llvm.VoidType(), ENTRY_PARAMETERS).as_pointer()
    kernel = ir_builder.get().inttoptr(job[CODE].code, kind)
    ir_builder.get().call(kernel, [job.address, buffers.address, first.code, end.code])


def _atomic_load(control: MemRef, index: int) -> Value:
    return Value(ir_builder.get().load_atomic(control.part(index).address, "acquire", 8, typ=type_of(INDEX)), INDEX)


def _atomic_update(operation: str, control: MemRef, index: int, operand: Value | int) -> Value:
    """Changes a word, and returns its old value."""
    code = typed(operand, INDEX).code
    return Value(ir_builder.get().atomic_rmw(operation, control.part(index).address, code, "acq_rel"), INDEX)
