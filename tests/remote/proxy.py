"""A TCP proxy on loopback that records what passes, and slows or breaks connections."""

import contextlib
import select
import socket
import threading
import time


class Proxy:
    """Stands before `port`.

    Attributes:
        cuts: Counts of bytes passed, both ways together and in rising order, at which the connection is cut.
        refusing: Whether new connections are closed at once.
        latency: The seconds for which it holds back what comes after a pause.
        bandwidth: The most bytes a second in each direction.
    """

    def __init__(self, port, cuts=(), latency=0, bandwidth=float("inf")):
        self.latency, self.bandwidth = latency, bandwidth
        self.cuts, self.refusing = list(cuts), False
        self.up, self.down = bytearray(), bytearray()
        self._target, self._sockets, self._lock = port, [], threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def passed(self):
        return len(self.up) + len(self.down)

    def cut(self):
        while self._sockets:
            _shut(self._sockets.pop())

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()

    def _join(self, near):
        with near, contextlib.suppress(OSError):
            if self.refusing:
                return
            with socket.create_connection(("127.0.0.1", self._target)) as far:
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(end)
                back = threading.Thread(target=self._carry, args=(far, near, self.down), daemon=True)
                back.start()
                self._carry(near, far, self.up)
                back.join()

    def _carry(self, source, sink, record):
        with contextlib.suppress(OSError):
            last, is_idle = False, True
            while not last and (data := source.recv(1 << 16)):
                if delay := self.latency * is_idle + len(data) / self.bandwidth:
                    time.sleep(delay)
                with self._lock:
                    if last := bool(self.cuts) and self.passed + len(data) >= self.cuts[0]:
                        data = data[: self.cuts.pop(0) - self.passed]
                    record += data
                is_idle = self.latency and not select.select([source], [], [], 0)[0]
                sink.sendall(data)
        _shut(source)
        _shut(sink)


def _shut(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
