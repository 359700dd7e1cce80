"""A socket, plain or TLS, with a time limit on every wait."""

import contextlib
import os
import select
import selectors
import socket
import ssl
import time
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE
from typing import TypeVar

from runners.forks import after_fork

T = TypeVar("T")

_SMALL = 1 << 16  # Less than this is gathered in a buffer; more goes straight to or from its own memory.
_SPIN_SECONDS = 250e-6
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
"""The first two are one option, as Linux and as macOS name it."""
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_yield_cpu = getattr(os, "sched_yield", lambda: time.sleep(0))
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Channel:
    """One end of a connection, for one thread at a time. Every failure is an ``OSError``.

    Attributes:
        deadline: The time on the monotonic clock after which any wait fails, if there is one.
        wait_timeout: Without a deadline, the longest that one wait may take, if there is a limit.
        drain_input: Called when input arrives while a write is blocked. It must read some of that input.
        on_input: Called each time that input is taken from the socket. It may write.
    """

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, seconds in _KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), seconds)
        self._socket = connection
        self._selector = _Selector()
        self._selector.register(connection.fileno(), EVENT_READ)
        self._events = EVENT_READ
        self._input = memoryview(b"")
        self._output = bytearray()
        self._broken = False
        self.deadline: float | None = deadline
        self.wait_timeout: float | None = None
        self.drain_input: Callable[[], None] | None = None
        self.on_input: Callable[[], None] | None = None
        after_fork(self, Channel.close)  # A child must neither use its parent's connections nor keep them open.

    def start_tls(self, context: ssl.SSLContext, hostname: str | None) -> None:
        """Secures the channel: as a client of ``hostname``, or without one as a server."""
        self._socket = secure = context.wrap_socket(
            self._socket, server_side=hostname is None, server_hostname=hostname, do_handshake_on_connect=False
        )
        while True:
            try:
                return secure.do_handshake()
            except _WOULD_BLOCK as error:
                self._wait(EVENT_READ if isinstance(error, ssl.SSLWantReadError) else EVENT_WRITE)

    def ready(self) -> bool:
        """Whether there is input to read at once."""
        if not self._input:
            try:
                self._input = memoryview(self._on_received(self._socket.recv(_SMALL)))
            except _WOULD_BLOCK:
                return False
        return True

    def read(self, count: int) -> bytes:
        """At least one byte, and at most ``count``."""
        if not self._input:
            self._await_input()
        data, self._input = self._input[:count], self._input[count:]
        return data.tobytes()

    def readinto(self, view: memoryview) -> int:
        while not self._input:
            if len(view) >= _SMALL:
                try:
                    return self._on_received(self._socket.recv_into(view))
                except _WOULD_BLOCK:
                    self._wait(EVENT_READ)
            else:
                self._await_input()
        count = min(len(view), len(self._input))
        view[:count] = self._input[:count]
        self._input = self._input[count:]
        return count

    def write(self, data: bytes | memoryview) -> None:
        if len(data) >= _SMALL:
            self.flush()
            self._send(memoryview(data))
            return
        self._output += data
        if len(self._output) >= _SMALL:
            self.flush()

    def flush(self) -> None:
        output, self._output = self._output, bytearray()
        self._send(memoryview(output))

    def interrupt(self, how: int = socket.SHUT_RDWR) -> None:
        """Makes the channel fail for the thread that is using it. Any thread may call this."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, how)  # A TLS socket's own method would turn TLS off.

    def hung_up(self) -> bool:
        """Whether the connection has ended, even behind input that is still unread. Any thread may ask.

        Linux can tell at once. Elsewhere it shows when a write has failed.
        """
        if self._broken or (descriptor := self._socket.fileno()) < 0:
            return True
        if not hasattr(select, "POLLRDHUP"):
            return False
        poll = select.poll()
        poll.register(descriptor, select.POLLRDHUP)
        return bool(poll.poll(0))

    def close(self) -> None:
        self.drain_input = self.on_input = None
        self._socket.close()

    def _on_received(self, received: T) -> T:
        if not received:
            raise ConnectionError("the connection was closed")
        if self.on_input:
            self.on_input()
        return received

    def _await_input(self) -> None:
        """Polls briefly before it sleeps: a thread takes longer to wake than a nearby peer takes to answer."""
        until = time.perf_counter() + _SPIN_SECONDS
        while not self.ready():
            if time.perf_counter() > until:
                self._wait(EVENT_READ)
            else:
                _yield_cpu()  # The peer may be waiting for this core.

    def _send(self, view: memoryview) -> None:
        while view:
            try:
                view = view[self._socket.send(view) :]
            except _WOULD_BLOCK:
                while self.drain_input and self.ready():
                    self.drain_input()
                self._wait(EVENT_WRITE | EVENT_READ if self.drain_input else EVENT_WRITE)
            except OSError:
                self._broken = True
                raise

    def _wait(self, events: int) -> None:
        if events != self._events:
            self._selector.modify(self._socket.fileno(), events)
            self._events = events
        seconds = self.wait_timeout if self.deadline is None else self.deadline - time.monotonic()
        if (seconds is not None and seconds <= 0) or not self._selector.select(seconds):
            raise TimeoutError("no answer came in time")
