"""Broken connections, dead servers and interrupted calls."""

import concurrent.futures
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import router
from router import Client, ops
from runners import RemoteError, RemoteRunner
from runners.remote import link
from tests.remote.peer import Peer
from tests.servers import ROOT, SLOW_ERF, wait_until

posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals or fork")


def train(client):
    """Fits a small network, with live ops, replays, uploads and reads. Gives all that it read, and the op count."""
    rng = np.random.default_rng(0)
    first, second = (client.tensor(rng.standard_normal(shape, np.float32) / 4) for shape in [(16, 32), (32, 4)])
    read = []
    for step in range(150):
        x, target = (client.tensor(rng.standard_normal((32, width), np.float32)) for width in (16, 4))
        if step % 10 == 0:
            forward = router.capture(lambda x, weight: ops.tanh(ops.linear(x, weight)), x, first)
        hidden = client.run(forward, x, first)
        error = ops.linear(hidden, second) - target
        grad = ops.linear_x_backward(second, error) * (1 - hidden * hidden)
        first = first - ops.linear_weight_backward(x, grad) * 0.001
        second = second - ops.linear_weight_backward(hidden, error) * 0.001
        if step % 3:
            client.flush()
        else:
            read.append(first.numpy().tobytes())
    return [*read, first.numpy().tobytes(), second.numpy().tobytes()], client.stats().ops_executed


def test_training_through_100_cuts_gives_the_same_bits_and_runs_each_op_once(client, server, proxy_to):
    expected, whole = train(client), proxy_to(server)
    with Client(whole.address) as remote:
        assert train(remote) == expected
    points = np.random.default_rng(0).choice(np.arange(1000, whole.passed - 1000), 100, replace=False)
    proxy = proxy_to(server, sorted(points.tolist()))
    with Client(proxy.address) as remote:
        assert train(remote) == expected
    assert proxy.cuts == []


def test_a_cut_at_every_byte_of_a_call(server, proxy_to):
    proxy = proxy_to(server)
    with Client(proxy.address) as client:
        total = client.tensor(0)
        for offset in range(1, 400):
            proxy.cuts = [proxy.passed + offset]
            total = total + client.tensor(offset)
            assert total.item() == offset * (offset + 1) // 2
        assert client.stats().ops_executed == 399


@posix
@pytest.mark.parametrize("blow", ["SIGKILL", "SIGSTOP"])
def test_a_dead_server_is_reported_within_the_timeout(serve, blow):
    server = serve()
    with server.client(timeout=1) as client:
        x = client.tensor(1)
        client.sync()
        server.freeze() if blow == "SIGSTOP" else server.kill()
        began = time.monotonic()
        for _ in range(2):  # The second call does not wait again.
            with pytest.raises(RemoteError, match=f"{server.address}.*tensors are gone"):
                (x + 1).item()
        assert time.monotonic() - began < 1.8


def test_a_restarted_server_is_not_mistaken_for_the_old_one(serve):
    old = serve()
    with old.client() as client:
        x = client.tensor(1)
        client.sync()
        old.kill()
        new = serve("--port", old.port)
        with pytest.raises(RemoteError, match=r"tensors are gone.*restarted"):
            x.item()
    with new.client() as client:
        assert client.tensor(2).item() == 2


def test_a_slow_kernel_outlasts_the_timeout_even_across_a_cut(slow_server, proxy_to):
    proxy = proxy_to(slow_server)
    with Client(RemoteRunner(proxy.address, timeout=0.6)) as client:
        threading.Timer(0.8, proxy.cut).start()
        assert ops.erf(client.tensor(1.75)).item() == 1.75
        assert client.stats().ops_executed == 1


SLOW_DECODING = """
import time
from ir.codec.records import RecordReader

decode = RecordReader.op
RecordReader.op = lambda *arguments: time.sleep(0.0001) or decode(*arguments)
"""


def test_the_server_shows_that_it_lives_while_it_reads_a_long_message(serve):
    with Peer(serve(prelude=SLOW_DECODING).port) as peer:
        peer.join(heartbeat=0.01)
        peer.writer.add("upload", (0, "f32", ()), bytes(4))
        peer.writer.add("type", "relu", (("x", "input"), ("out", "output")))
        for handle in range(10_000):
            peer.writer.add(0, None, handle, (handle + 1, "f32", ()))
        peer.flush()
        assert peer.receive() == ("done", 0)  # With no commit, it has had nothing to do but read.


def test_a_slow_kernel_holds_up_no_other_client(serve):
    server = serve(prelude=SLOW_ERF)
    with server.client(timeout=0.5) as slow, server.client() as quick:
        _asleep = ops.erf(slow.tensor(600.0))
        slow.flush()
        server.wait_for_log("asleep")
        assert (quick.tensor(1) + 1).item() == 2


def test_an_idle_client_resumes_by_itself_and_is_lost_only_after_the_grace_period(serve, proxy_to):
    server = serve("--grace", 0.7)
    proxy = proxy_to(server)
    with Client(RemoteRunner(proxy.address, timeout=2)) as client:
        x = client.tensor(5)
        client.sync()
        proxy.cut()
        server.wait_for_log("resumed")
        time.sleep(0.9)
        assert x.item() == 5

        proxy.refusing = True
        proxy.cut()
        server.wait_for_log("is freed")
        proxy.refusing = False
        with pytest.raises(RemoteError, match=r"tensors are gone.*grace period of 0\.7 s"):
            x.item()


@posix
def test_after_ctrl_c_in_a_read_no_call_gets_its_reply(slow_server):
    with slow_server.client() as client:
        slow, other = ops.erf(client.tensor(0.75)), client.tensor(9.0)
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            slow.item()
        signal.signal(signal.SIGALRM, previous)
        assert (other.item(), slow.item(), client.stats().ops_executed) == (9, 0.75, 1)


FORK = """
import os, sys, router, runners
client = router.Client(sys.argv[1])
x = client.tensor(3)
client.sync()
if os.fork() == 0:
    try:
        x.item()
    except runners.RemoteError as error:
        print(error)
    print(router.Client(sys.argv[1]).tensor(4).item())
    client.close()
    sys.exit()
os.wait()
print(x.item())
"""


@posix
def test_a_forked_child_needs_its_own_client_and_leaves_its_parents_alone(server):
    output = subprocess.check_output([sys.executable, "-c", FORK, server.address], cwd=ROOT, text=True, timeout=30)
    refusal, child, parent = output.splitlines()
    assert "forked" in refusal
    assert (child, parent) == ("4", "3")


@posix
def test_batches_stream_without_answers_until_the_resend_buffer_is_full(serve):
    server, flushed = serve(), []

    def work(client):
        x = client.tensor(0)
        for step in range(3 * link.MAX_UNACKNOWLEDGED):
            x = x + 1
            client.flush()
            flushed.append(step)
        return x.item()

    with server.client() as client, concurrent.futures.ThreadPoolExecutor() as pool:
        server.freeze()
        result = pool.submit(work, client)
        wait_until(lambda: len(flushed) >= link.MAX_UNACKNOWLEDGED)
        time.sleep(0.2)
        assert len(flushed) <= link.MAX_UNACKNOWLEDGED + 1
        server.process.send_signal(signal.SIGCONT)
        assert result.result() == 3 * link.MAX_UNACKNOWLEDGED


@posix
@pytest.mark.parametrize("busy", [False, True])
def test_sigterm_stops_the_server_cleanly(serve, busy):
    server = serve(prelude=SLOW_ERF)
    with server.client(timeout=0.5) as client:
        x = ops.erf(client.tensor(600.0 if busy else 0.0))
        client.flush()
        server.wait_for_log("asleep")
        server.process.terminate()
        assert server.process.wait(10) == 0
        with pytest.raises(RemoteError, match="tensors are gone"):
            x.item()
    assert "client 1 connected from 127.0.0.1" in server.log
    assert "stopping" in server.log
    assert "Traceback" not in server.log
    assert "grace period" not in server.log
    with pytest.raises(RemoteError, match="is opstream serve running"):
        server.client()
