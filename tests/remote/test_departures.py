"""A server does not work for a client that has gone."""

import subprocess
import sys
import time

import psutil
import pytest

import router
from router import Client, ops
from runners import RemoteRunner
from tests.servers import ROOT, SLOW_ERF, ServerProcess, wait_until

STEPS = 6000  # Ten minutes of work.
ONE_SLOT = "--max-connections", 1
TWO_RUNNERS = f"""{SLOW_ERF}
from runners import specs

class Other(runners.NumpyRunner): ...

specs.factories = lambda: {{"other": lambda: Other}}
"""


def chain(x, steps=STEPS):
    for _ in range(steps):
        x = ops.erf(x)
    return x


def start(client, how):
    """Has the server begin a long piece of work, each op of which sleeps for 0.1 s."""
    x = client.tensor(0.1)
    if how == "live":
        result = chain(x)
    elif how == "replayed":
        result = client.run(router.capture(chain, x), x)
    elif how == "folded":
        result = client.run(router.capture(lambda: chain(x)))
    else:
        result = client.run(router.capture(lambda x: -chain(x), x), x)  # The server has another runner for neg.
    client.flush()
    return result


def begun(server):
    return server.log.count("asleep")


def has_stopped(server):
    before = begun(server)
    time.sleep(0.4)
    return begun(server) == before


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    options = *ONE_SLOT, "--grace", 600, "--route", "neg=other"
    with ServerProcess(tmp_path_factory.mktemp("server"), *options, prelude=TWO_RUNNERS) as server:
        yield server


@pytest.mark.parametrize("how", ["live", "replayed", "folded", "routed"])
def test_closing_stops_the_work_and_frees_the_slot(small, how):
    before, left = begun(small), small.log.count("because it left")
    with small.client() as client:
        _result = start(client, how)
        small.wait_for_log("asleep", before + 1)
    small.wait_for_log("because it left", left + 1)
    with small.client() as client:
        assert client.tensor(1).item() == 1
    assert has_stopped(small)
    assert "Traceback" not in small.log


def test_closing_with_no_connection_stops_the_work(small, proxy_to):
    before, left, proxy = begun(small), small.log.count("because it left"), proxy_to(small)
    with Client(RemoteRunner(proxy.address, timeout=5)) as client:
        _result = start(client, "replayed")
        small.wait_for_log("asleep", before + 1)
        resumed = small.log.count("resumed")
        proxy.cut()
        small.wait_for_log("resumed", resumed + 1)  # It waits to be welcomed, until the replay is over.
    small.wait_for_log("because it left", left + 1)


@pytest.mark.exhaustive
def test_closing_stops_a_replay_that_is_one_call_of_onnx_runtime(serve):
    def products(x):
        for _ in range(300):  # Minutes of work.
            x = x @ x
        return x

    server = serve("--runner", "onnxruntime")
    process = psutil.Process(server.process.pid)
    with server.client() as client:
        x = client.zeros((3072, 3072))
        graph = router.capture(products, x)
        client.sync()
        began = process.cpu_times().user
        _result = client.run(graph, x)
        client.flush()
        wait_until(lambda: process.cpu_times().user > began + 1.5)
    server.wait_for_log("because it left")
    assert "could not" not in server.log


PROGRAM = """
import sys, router
from tests.remote.test_departures import start

result = start(router.Client(sys.argv[1]), sys.argv[2])
print(flush=True)
sys.stdin.read()
"""
AS_ON_MACOS = "import select; vars(select).pop('POLLRDHUP', None)"


@pytest.mark.parametrize(("how", "prelude"), [("live", ""), ("replayed", AS_ON_MACOS)], ids=["live", "replayed"])
def test_a_killed_clients_work_stops_and_its_slot_is_freed(serve, how, prelude):
    server = serve(*ONE_SLOT, "--grace", 0.2, prelude=SLOW_ERF + prelude)
    command = [sys.executable, "-c", PROGRAM, server.address, how]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        server.wait_for_log("asleep")
        program.kill()
    server.wait_for_log("is freed")
    assert has_stopped(server)
    with server.client() as client:
        assert client.tensor(1).item() == 1


def test_work_waits_for_a_client_that_is_cut_off_and_then_goes_on(small, proxy_to):
    before, proxy = begun(small), proxy_to(small)
    with Client(RemoteRunner(proxy.address, timeout=3)) as client:
        x = client.tensor(0.125)
        result = client.run(router.capture(lambda x: chain(x, 24), x), x)
        client.flush()
        small.wait_for_log("asleep", before + 1)
        proxy.refusing = True
        proxy.cut()
        wait_until(lambda: has_stopped(small))
        assert begun(small) < before + 24
        proxy.refusing = False
        assert result.item() == 0.125
    assert begun(small) == before + 24
