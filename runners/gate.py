"""Lets one thread pause or cancel, between two ops, the work that others do for a client."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Unwinds cancelled work. It is not an ``Exception``, so that it is not mistaken for a kernel's failure."""


class Gate:
    """A check before each op. After a cancellation, the session can only be closed."""

    def __init__(self) -> None:
        self.paused = self.cancelled = False
        self._changed = threading.Condition()
        self._interrupts: list[Callable[[], None]] = []

    def pause(self) -> None:
        self.paused = True
        self._interrupt()

    def resume(self) -> None:
        with self._changed:
            self.paused = False
            self._changed.notify_all()

    def cancel(self) -> None:
        with self._changed:
            self.cancelled = True
            self._changed.notify_all()
        self._interrupt()

    def wait(self) -> None:
        """Blocks while the work is paused, and raises if it is cancelled."""
        with self._changed:
            self._changed.wait_for(lambda: self.cancelled or not self.paused)
        if self.cancelled:
            raise Cancelled

    def admitted(self, steps: Iterable[T]) -> Iterator[T]:
        for step in steps:
            if self.paused or self.cancelled:
                self.wait()
            yield step

    @contextlib.contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """For a library that runs many ops in one call: a pause or a cancellation during it calls ``interrupt``."""
        self.wait()
        self._interrupts.append(interrupt)
        try:
            if self.paused or self.cancelled:
                interrupt()
            yield
        finally:
            self._interrupts.remove(interrupt)

    def _interrupt(self) -> None:
        for interrupt in self._interrupts.copy():
            interrupt()


class _Current(threading.local):
    gate: Gate | None = None


current = _Current()


@contextlib.contextmanager
def gated(gate: Gate) -> Iterator[None]:
    """Checks ``gate`` before each op that this thread runs in the block."""
    outer, current.gate = current.gate, gate
    try:
        yield
    finally:
        current.gate = outer
