"""Keeps Ctrl-C out of short stretches of bookkeeping."""

# The functions of ``signal`` wrap these, and try to make an enum of each handler, at many times the cost of the call.
import _signal  # type: ignore[import-not-found]


class interrupts_deferred:
    """Holds a SIGINT back until the block has ended. Only the main thread ever gets one."""

    __slots__ = ("_handler", "_received")

    def __enter__(self) -> None:
        self._received, self._handler = False, None
        try:
            if _signal.getsignal(_signal.SIGINT) is not None:  # One that Python did not set could not be put back.
                self._handler = _signal.signal(_signal.SIGINT, self._receive)
        except ValueError:
            pass  # This is not the main thread.

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            if self._received:
                _signal.raise_signal(_signal.SIGINT)

    def _receive(self, *details: object) -> None:
        self._received = True
