"""One pool of threads for all kernels.

A job is cut into shares, which the caller and the workers claim one by one. So the caller never waits for a worker that
has not begun, and a job gets done even if none wakes, as after a fork. Between jobs a worker keeps looking for a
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

CODE, TASKS, SHARES, ARGUMENTS = range(4)
"""The words of a job: its kernel's address, its two counts, and from there on what the kernel reads."""

_UNCLAIMED, _JOB, _BUFFERS, _DONE = 0, 1, 2, 16  # The words of a pool's board. The last has its own cache line.
_PATIENCE = 4000
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._lead, self._follow, self._alone = map(_native, (_lead, _follow, _alone))
        self._reset()
        after_fork(self, Pool._reset)

    def _reset(self) -> None:
        self._board = (ctypes.c_int64 * 32)()
        self._busy = threading.Lock()
        self._asleep: list[threading.Lock] = []
        self._unborn = self.threads - 1

    def run(self, job: int, buffers: Any, *, shared: bool) -> None:
        """Does the job at an address. A caller that finds the workers busy with another's job does its own alone."""
        if not shared or self.threads == 1 or self._busy.locked():
            self._alone(None, job, buffers)
            return
        with self._busy:
            if self._unborn:
                self._start_workers()
            while self._asleep:
                self._asleep.pop().release()
            self._lead(self._board, job, buffers)

    def _start_workers(self) -> None:
        with contextlib.suppress(RuntimeError):  # The system has no thread to spare. The next job tries again.
            while self._unborn:
                threading.Thread(target=self._work, name="opstream kernels", daemon=True).start()
                self._unborn -= 1

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            self._follow(self._board, None, None)
            self._asleep.append(bell)
            bell.acquire()


pool_of: Callable[[int], Pool] = functools.cache(Pool)


@functools.cache
def _native(write: Callable[[MemRef, MemRef, MemRef], None]) -> Any:
    """A function of three addresses, which lets go of Python's lock while it runs."""
    code = compiled(write.__name__, [POINTER] * 3, lambda *addresses: write(*map(words_at, addresses)))
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(code.address)
    function.code = code
    return function


def words_at(address: Any) -> MemRef:
    """The array of i64 at a pointer, or at an address that is held as an integer."""
    pointer = ir_builder.get().inttoptr(address.code, POINTER) if isinstance(address, Value) else address
    return MemRef(pointer, INDEX, (0,), (1,))


def _alone(board: MemRef, job: MemRef, buffers: MemRef) -> None:
    _do(job, buffers, typed(0, INDEX), job[TASKS])


def _lead(board: MemRef, job: MemRef, buffers: MemRef) -> None:
    for place, words in ((_JOB, job), (_BUFFERS, buffers)):
        board[place] = Value(ir_builder.get().ptrtoint(words.address, type_of(INDEX)), INDEX)
    board[_DONE] = 0
    _atomically("xchg", board, _UNCLAIMED, job[SHARES])
    for _ in until(lambda: _peek(board, _DONE).equals(job[SHARES])):
        _take_a_share(board)


def _follow(board: MemRef, *unused: MemRef) -> None:
    idle = Variable(0)
    for _ in until(lambda: idle > _PATIENCE):
        idle.set(idle + 1)
        _take_a_share(board, lambda: idle.set(0))


def _take_a_share(board: MemRef, then: Callable[[], None] = lambda: None) -> None:
    for some_left in either(_peek(board, _UNCLAIMED) > 0):
        if not some_left:
            call(_YIELD, llvm.IntType(32))
            continue
        left = _atomically("sub", board, _UNCLAIMED, 1)
        with when(left > 0):  # The job cannot end until this share is done, so only now is it safe to read.
            job = words_at(board[_JOB])
            share, tasks, shares = job[SHARES] - left, job[TASKS], job[SHARES]
            _do(job, words_at(board[_BUFFERS]), share * tasks // shares, (share + 1) * tasks // shares)
            _atomically("add", board, _DONE, 1)
            then()


def _do(job: MemRef, buffers: MemRef, first: Value, end: Value) -> None:
    kernel = ir_builder.get().inttoptr(
        job[CODE].code, llvm.FunctionType(llvm.VoidType(), ENTRY_PARAMETERS).as_pointer()
    )
    ir_builder.get().call(kernel, [job.address, buffers.address, first.code, end.code])


def _peek(board: MemRef, place: int) -> Value:
    return Value(ir_builder.get().load_atomic(board.part(place).address, "acquire", 8, typ=type_of(INDEX)), INDEX)


def _atomically(operation: str, board: MemRef, place: int, operand: Value | int) -> Value:
    """Changes a word, and gives what it held before."""
    code = typed(operand, INDEX).code
    return Value(ir_builder.get().atomic_rmw(operation, board.part(place).address, code, "acq_rel"), INDEX)
