"""Failures that cross runners, Ctrl-C and lost servers."""

import signal
import threading

import numpy as np
import pytest

import ir
import router
from router import Client, ops
from runners import ExecutionError, RemoteError, RemoteRunner


@pytest.fixture(params=["local", "remote"])
def routed(request, spy, server):
    """A client on which index_select, which fails for a bad index, has neg's runner to cross to, and back."""
    with Client(routes={"neg": spy() if request.param == "local" else server.address}) as client:
        yield client


def failing(client):
    return ops.index_select(client.tensor([1.0]), 0, [7])


@pytest.mark.parametrize("replayed", [False, True])
def test_a_failure_affects_only_what_depends_on_it(routed, replayed):
    def both(x):
        return ops.abs(-ops.index_select(x, 0, [7])), ops.abs(-x)

    x = routed.tensor([2.0])
    bad, good = routed.run(router.capture(both, x), x) if replayed else both(x)
    assert good.item() == 2
    with pytest.raises(ExecutionError, match=r"index_select.*test_failures.py:\d+.*7"):
        bad.numpy()
    routed.sync()
    del x, bad, good
    routed.sync()
    assert routed.stats().stored_tensors == 0


def test_sync_raises_an_unread_failure_once(routed):
    bad = ops.abs(-failing(routed))
    with pytest.raises(ExecutionError, match="index_select") as caught:
        routed.sync()
    assert not hasattr(caught.value, "__notes__")
    routed.sync()
    with pytest.raises(ExecutionError, match="index_select"):
        bad.numpy()


@pytest.mark.parametrize("read_first", [False, True])
def test_sync_does_not_repeat_a_failure_that_was_read_before_or_after_it_crossed(routed, read_first):
    bad = failing(routed)
    crossed = [] if read_first else [-bad]
    with pytest.raises(ExecutionError):
        bad.numpy()
    crossed.append(ops.abs(-bad))
    routed.sync()


def test_the_same_line_failing_again_is_reported_again(routed):
    for _ in range(2):
        bad = -failing(routed)
        with pytest.raises(ExecutionError):
            routed.sync()
        del bad


def test_a_failure_on_a_server_is_reported_once(server):
    with Client(routes={"index_select": server.address}) as client:
        bad = failing(client)
        crossed = -bad
        with pytest.raises(ExecutionError, match="index_select"):
            crossed.numpy()
        client.sync()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs POSIX signals")
@pytest.mark.parametrize("moment", ["placing", "running"])
def test_work_cut_short_by_ctrl_c_is_taken_up_again(spy, moment):
    caught, calls = threading.Event(), []

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def is_exp(op):
        if moment == "placing" and op.name == "exp":
            interrupt()
        return op.name == "exp"

    @spy.kernel(ir.ExpOpIr)
    def exp(op, x):
        calls.append(op)
        if moment == "running":
            interrupt()
        assert caught.wait(10)
        return x * 10

    with Client(routes={is_exp: spy()}) as client:
        y = ops.exp(-client.tensor([2.0])) + 1
        with pytest.raises(KeyboardInterrupt):
            y.numpy()
        caught.set()
        assert ((y * 2).item(), len(calls)) == (-38, 1)
        del y
        client.sync()
        assert client.stats().stored_tensors == 0


def test_a_lost_server_affects_only_what_needs_it(serve, server):
    doomed = serve()
    with Client(routes={"exp": RemoteRunner(doomed.address, timeout=0.5), "abs": server.address}) as client:
        x = -client.tensor([0.0])
        held = ops.exp(x)
        assert held.item() == 1
        doomed.kill()
        for bad in (ops.exp(x) + 1, ops.abs(held), held):
            with pytest.raises(RemoteError, match=str(doomed.port)):
                bad.numpy()
        del held, bad
        np.testing.assert_array_equal(ops.abs(x - 3).numpy(), [3])
        ops.exp(x)
        with pytest.raises(RemoteError, match=str(doomed.port)):
            client.sync()
