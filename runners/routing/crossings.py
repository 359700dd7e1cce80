"""Keeps a failure that spoils tensors on several runners from being reported once for each."""

import threading

from ir import OpstreamError
from runners.errors import Failure, RemoteError


class CrossedFailures:
    """To fetch a spoiled tensor is to read it, so its runner takes the failure as reported. It waits here instead.

    A failure is known by its message, which is all that crosses a wire.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spoiled: dict[int, str] = {}
        self._unreported: dict[str, Failure] = {}
        self._losses: set[str] = set()

    def crossed(self, handle: int, error: OpstreamError) -> Failure:
        """Notes the error of a fetch, and gives the failure for the runners that wait for the tensor."""
        message = str(error)
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else None
        with self._lock:
            if message not in self._spoiled.values() and len(self._unreported) < 100:
                self._unreported[message] = Failure(message, type(error), cause)
            self._spoiled[handle] = message
            if type(error) is RemoteError:
                self._losses.add(message)
        return Failure(message, type(error), cause, reported=True)

    def raised(self, handle: int, error: OpstreamError) -> None:
        """Notes that the program has seen ``error``."""
        with self._lock:
            self._spoiled[handle] = str(error)
            self._unreported.pop(str(error), None)

    def is_loss(self, error: OpstreamError) -> bool:
        """Whether this is the loss of a server, which has come back from another server as a failed op."""
        return not isinstance(error, RemoteError) and str(error) in self._losses

    def forget(self, handles: list[int]) -> None:
        if self._spoiled:
            with self._lock:
                for handle in handles:
                    self._spoiled.pop(handle, None)

    def take_unreported(self) -> list[OpstreamError]:
        with self._lock:
            failures, self._unreported = self._unreported, {}
        return [failure.error() for failure in failures.values()]
