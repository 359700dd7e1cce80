"""What fails in a server's own process costs one client its connection at most."""

import contextlib
import errno
import socket
import threading
import time

import pytest

import ir
import runners
from router import Client, ops
from runners import RemoteError, RemoteRunner
from runners.local import LocalSession
from runners.remote.channel import Channel
from runners.remote.limits import Limits
from tests.remote.peer import Peer
from tests.servers import serving, wait_until


@pytest.fixture
def fail_once(monkeypatch):
    """Makes the next start of a thread whose name holds some text fail."""
    names, start = [], threading.Thread.start

    def failing(thread):
        if names and names[0] in thread.name:
            del names[0]
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", failing)
    yield names.append
    assert not names


@pytest.mark.parametrize("thread", ["_connection", "heartbeat", "opstream link"])
def test_a_client_that_gets_no_thread_is_refused_and_takes_no_slot(fail_once, thread):
    with serving(runners.NumpyRunner(), limits=Limits(connections=1)) as server:
        fail_once(thread)
        with pytest.raises(RemoteError, match=r"start (a|new) thread"):
            Client(str(server.address))
        with Client(str(server.address)) as client:
            assert client.tensor(1).item() == 1


@pytest.mark.parametrize("thread", ["_connection", "heartbeat"])
def test_a_client_that_comes_back_and_gets_no_thread_keeps_its_tensors(fail_once, proxy_to, thread):
    with serving(runners.NumpyRunner()) as server:
        proxy = proxy_to(server.address)
        with Client(proxy.address) as client:
            x = client.tensor(3)
            client.sync()
            fail_once(thread)
            proxy.cut()
            assert x.item() == 3


@pytest.mark.parametrize("error", [OSError(errno.EMFILE, "Too many open files"), MemoryError()])
def test_a_failure_to_accept_only_delays_the_client(monkeypatch, error):
    accept = socket.socket.accept

    def failing(listener):
        monkeypatch.setattr(socket.socket, "accept", accept)
        raise error

    monkeypatch.setattr(socket.socket, "accept", failing)
    with serving(runners.NumpyRunner()) as server, Client(str(server.address)) as client:
        assert client.tensor(1).item() == 1
    assert socket.socket.accept is accept


def test_a_session_that_fails_to_close_is_freed_all_the_same():
    class Stubborn(LocalSession):
        def close(self):
            raise RuntimeError("planted fault")

    class StubbornRunner(runners.NumpyRunner):
        def open(self):
            return Stubborn(self, self.prepare)

    with serving(StubbornRunner(), limits=Limits(grace=0, connections=1)) as server:
        with Peer(server.address.port) as peer:
            peer.join()
            peer.writer.add("upload", (0, "f32", ()), bytes(4))
            peer.send("commit", 1, None)
            assert peer.receive() == ("done", 1)
        wait_until(lambda: not server._clients)
        assert server._budget.used == 0
        with Client(str(server.address)) as client:
            assert client.tensor(1).item() == 1


def test_a_kernel_that_exits_ends_its_clients_session_alone():
    class ExitingRunner(runners.NumpyRunner): ...

    @ExitingRunner.kernel(ir.ExpOpIr)
    def exp(op, x):
        raise SystemExit

    with serving(ExitingRunner(), limits=Limits(connections=1)) as server:
        with Client(RemoteRunner(str(server.address), timeout=5)) as client, pytest.raises(RemoteError, match="Exit"):
            ops.exp(client.tensor(1.0)).item()
        with Client(str(server.address)) as client:
            assert client.tensor(1).item() == 1


@pytest.mark.skipif(not hasattr(socket, "TCP_KEEPIDLE"), reason="it renames Linux's option")
def test_a_dead_peer_is_probed_under_the_name_that_macos_has(monkeypatch):
    option = socket.TCP_KEEPIDLE
    monkeypatch.delattr(socket, "TCP_KEEPIDLE")
    monkeypatch.setattr(socket, "TCP_KEEPALIVE", option, raising=False)
    with contextlib.closing(socket.socket()) as connection:
        Channel(connection, time.monotonic())
        assert connection.getsockopt(socket.IPPROTO_TCP, option) == 10


@pytest.mark.parametrize("asked", [("sync",), ("read", 0)])
def test_a_failure_that_a_client_sends_cannot_control_the_terminal_or_forge_a_line_of_the_log(caplog, asked):
    with serving(runners.NumpyRunner()) as server, Peer(server.address.port) as peer:
        peer.join()
        peer.send("fail", [(0, "f32", [2])], "execution", "\x1b[2J\nforged", False)
        peer.send("commit", 1, asked)
        while peer.receive()[0] != "reply":
            pass
    assert "client 1: \\x1b[2J\\nforged" in caplog.messages
