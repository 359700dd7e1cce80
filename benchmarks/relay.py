"""Counts the bytes between a client and a server on loopback."""

import contextlib
import socket
import threading
from collections.abc import Callable

LOOPBACK = "127.0.0.1"


class Relay:
    """Passes one connection on to the server at ``address``."""

    def __init__(self, address: str) -> None:
        listener = socket.create_server((LOOPBACK, 0))
        self.address = f"tcp://{LOOPBACK}:{listener.getsockname()[1]}"
        self._counts = [0, 0]
        threading.Thread(target=self._join, args=(listener, int(address.rpartition(":")[2])), daemon=True).start()

    def crossing(self, work: Callable[[], object]) -> list[int]:
        """The bytes that go to the server during ``work``, and those that come back."""
        self._counts[:] = 0, 0
        work()
        return list(self._counts)

    def _join(self, listener: socket.socket, port: int) -> None:
        with listener, listener.accept()[0] as client, socket.create_connection((LOOPBACK, port)) as server:
            threading.Thread(target=self._carry, args=(server, client, 1), daemon=True).start()
            self._carry(client, server, 0)

    def _carry(self, source: socket.socket, sink: socket.socket, direction: int) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self._counts[direction] += len(data)
                sink.sendall(data)
