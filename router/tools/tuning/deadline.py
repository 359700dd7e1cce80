"""Keeps tuning within its time, however slow a runner is."""

import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ir import OpstreamError
from ir.text import format_seconds
from router.tools.stepping import Progress
from runners.gate import Gate, current, gated

T = TypeVar("T")

_GRACE = 0.1
"""The part of a job's time in which it may finish its kernel, once cancelled, so that it does not slow the next."""


class OutOfTimeError(OpstreamError):
    """A job was given up."""


class Deadline:
    def __init__(self, seconds: float, progress: Progress | None = None) -> None:
        self._start, self._seconds, self._progress = time.monotonic(), seconds, progress

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return max(self._seconds - self.elapsed, 0)

    def run(self, what: str, job: Callable[[], T], share: float = 1) -> T:
        """Gives ``job`` a share of the time left, in a thread. If it is late, it is cancelled before its next op."""
        if self._progress:
            self._progress(round(1000 * (self._seconds - self.left)), round(1000 * self._seconds))
        seconds, gate, outcome = min(self.left * share, threading.TIMEOUT_MAX), Gate(), Future[T]()

        def work() -> None:
            try:
                with gated(gate):
                    outcome.set_result(job())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=work, name="opstream tuning", daemon=True)
        thread.start()
        try:
            thread.join(seconds * (1 - _GRACE))
            is_done = outcome.done()
        finally:
            gate.cancel()
        if is_done:
            return outcome.result()
        thread.join(seconds * _GRACE)
        if thread.is_alive():  # An exit in the middle of a native kernel can abort the process.
            atexit.register(thread.join, 2)
        late = f"{what} did not end in its share, {format_seconds(seconds)}"
        raise OutOfTimeError(f"too slow for max_seconds: {late}; raise that to give it more")


def stop_if_cancelled() -> None:
    """For a job's loops that run no op in this process."""
    if current.gate:
        current.gate.wait()
