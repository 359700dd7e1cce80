"""Reports a failure once, even if it has spread to tensors on several runners."""

import threading

from ir import OpstreamError
from runners.errors import MAX_UNREPORTED, Failure, RemoteError


class TransferFailures:
    """A transfer reads a failed tensor, so its runner counts the failure as reported. This keeps it for ``sync``.

    A failure is identified by its message, which is all that a server sends of it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._messages: dict[int, str] = {}
        self._unreported: dict[str, Failure] = {}
        self._lost_servers: set[str] = set()

    def fetch_failed(self, handle: int, error: OpstreamError) -> Failure:
        """Notes the error of a fetch, and returns the failure for the runners that wait for the tensor."""
        message = str(error)
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else None
        with self._lock:
            if message not in self._messages.values() and len(self._unreported) < MAX_UNREPORTED:
                self._unreported[message] = Failure(message, type(error), cause)
            self._messages[handle] = message
            if type(error) is RemoteError:
                self._lost_servers.add(message)
        return Failure(message, type(error), cause, reported=True)

    def raised(self, handle: int, error: OpstreamError) -> None:
        """Notes that the program has seen ``error``."""
        with self._lock:
            self._messages[handle] = str(error)
            self._unreported.pop(str(error), None)

    def is_lost_server(self, error: OpstreamError) -> bool:
        """Whether this is the loss of a server, which has come back from another server as a failed op."""
        return not isinstance(error, RemoteError) and str(error) in self._lost_servers

    def forget(self, handles: list[int]) -> None:
        if self._messages:
            with self._lock:
                for handle in handles:
                    self._messages.pop(handle, None)

    def take_unreported(self) -> list[OpstreamError]:
        with self._lock:
            failures, self._unreported = self._unreported, {}
        return [failure.error() for failure in failures.values()]
