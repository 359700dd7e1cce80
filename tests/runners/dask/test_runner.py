"""Naming a cluster, and failing to reach one."""

import itertools
import re
import socket
import subprocess
import sys
import threading

import distributed
import numpy as np
import pytest
from click.testing import CliRunner

import ir
import router
import runners
from router import Client
from router.cli import main
from runners import DaskRunner, RemoteError
from runners.errors import BadRunnerError
from runners.specs import resolve
from tests.clusters import Cluster

NEGATE = router.capture(lambda x: -x, 1.0)


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("dask+tcp://127.0.0.1", "dask+tcp://127.0.0.1:8786"),
        ("dask+tls://[::1]:9/", "dask+tls://[::1]:9"),
        ("dask+tcp://127.0.0.1:9/torch:cuda:0", "dask+tcp://127.0.0.1:9/torch:cuda:0"),
    ],
)
def test_a_spec_names_a_scheduler_and_a_runner(spec, name):
    assert resolve(spec).name == name


@pytest.mark.parametrize(
    "spec", ["dask", "dask:4", "dask+udp://127.0.0.1", "dask+tcp://", "dask+tcp://127.0.0.1:x", "dask+tcp://[::1]?a=b"]
)
def test_a_bad_spec_is_shown_the_form(spec):
    with pytest.raises(BadRunnerError, match=re.escape("dask+tcp://HOST:PORT")):
        Client(spec)


def test_bad_arguments_are_refused():
    spec, unpicklable = "dask+tcp://127.0.0.1:9", runners.NumpyRunner()
    unpicklable.lock = threading.Lock()
    for make, message in [
        (lambda: DaskRunner(spec, timeout=0), "above 0"),
        (lambda: DaskRunner(f"{spec}/torch", "numpy"), "given twice"),
        (lambda: DaskRunner(spec, 3), "a spec or an instance"),
        (lambda: Client(DaskRunner(spec, unpicklable)), "cannot be pickled"),
    ]:
        with pytest.raises(BadRunnerError, match=message):
            make()


def test_workers_can_host_a_runner_with_settings_and_routes(cluster):
    routes = dict.fromkeys(["neg", "scope:block", ir.ExpOpIr], runners.OnnxRuntimeRunner(threads=1))
    with Client(DaskRunner(cluster.spec, runners.RoutingRunner("numpy", routes))) as client:
        assert client.run(router.capture(lambda x: (-x).exp() + 1, 1.0), 0.0).item() == 2
        assert client.stats().moved_bytes > 0


@pytest.mark.parametrize(("listening", "message"), [(False, "connection refused"), (True, "no answer for 1 s")])
def test_an_unreachable_scheduler_is_named(listening, message):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        runner = DaskRunner(f"dask+tcp://127.0.0.1:{silent.getsockname()[1]}", timeout=1)
        for attempt in (lambda: Client(runner), lambda: next(router.map(NEGATE, [1.0], runner))):
            with pytest.raises(RemoteError, match=f"{re.escape(runner.name)}: .*{message}"):
                attempt()


@pytest.mark.parametrize("own_client", [False, True])
def test_a_cluster_that_stops_midway_is_an_error(own_client):
    with Cluster(1, processes=False, protocol="tcp://") as cluster:
        runner = cluster.client if own_client else cluster.spec
        x, results = Client(runner).tensor(1.0), router.map(NEGATE, itertools.repeat(1.0), runner)
        assert (x.item(), next(results)) == (1, -1)
    with pytest.raises(RemoteError, match=re.escape(cluster.spec)):
        list(itertools.islice(results, 100))
    with pytest.raises(RemoteError, match="tensors are gone"):
        x.item()


def test_a_cluster_that_has_no_sockets_between_its_parts_works(monkeypatch):
    """As `distributed.Client(processes=False)` makes. The larger batch goes by way of the scheduler."""
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")  # Dask would look for a route out.
    batches = [np.arange(size, dtype=np.float32) for size in (3, 3 << 20)]
    graph = router.capture(lambda x: -x, ir.Spec("length"))
    with Cluster(1, processes=False, host=None) as cluster:
        assert cluster.spec.startswith("dask+inproc://")
        for batch, result in zip(batches, router.map(graph, batches, cluster.client), strict=True):
            np.testing.assert_array_equal(result, -batch, strict=True)
        with Client(cluster.client) as client:
            x = client.tensor(batches[0]) + 1
            x.numpy()[0] = 7  # The caller's copy, and not the worker's array.
            assert x.numpy().tolist() == [1, 2, 3]
            with pytest.raises(runners.ExecutionError, match="index 5"):
                router.ops.index_select(x, 0, np.array([5])).numpy()


def test_a_scheduler_that_freezes_midway_is_an_error(cluster):
    runner, thawed = DaskRunner(cluster.spec, timeout=2), threading.Event()
    x, results = Client(runner).tensor(1.0), router.map(NEGATE, itertools.repeat(1.0), runner)
    assert (x.item(), next(results)) == (1, -1)
    cluster.local.loop.add_callback(thawed.wait, 60)
    try:
        for attempt in (lambda: list(itertools.islice(results, 100)), x.item):
            with pytest.raises(RemoteError, match="no answer for 2 s"):
                attempt()
    finally:
        thawed.set()


def test_a_users_client_that_is_closed_is_an_error(cluster):
    with distributed.Client(cluster.local.scheduler_address, set_as_default=False) as theirs:
        results = router.map(NEGATE, itertools.repeat(1.0), theirs)
        assert next(results) == -1
    with pytest.raises(RemoteError, match="closed"):
        list(itertools.islice(results, 100))
    with pytest.raises(BadRunnerError, match="closed"):
        router.map(NEGATE, [], theirs)


def test_the_list_of_runners_says_how_to_name_a_cluster():
    assert "dask+tcp://HOST:PORT" in CliRunner().invoke(main, ["runners", "dask"]).stderr
    assert "ask on its machine" in CliRunner().invoke(main, ["runners", "dask+tcp://127.0.0.1:9"]).stderr


def test_without_the_extra_the_error_says_how_to_install_it():
    program = """
import sys
sys.modules["distributed"] = None
import ir, router
graph = router.capture(lambda x: -x, 1.0)
print(*router.map(graph, [2.0]))
try:
    router.map(graph, [2.0], "dask+tcp://127.0.0.1:9")
except ir.MissingDependencyError as error:
    print(error)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.startswith("-2.0\n")
    assert 'pip install ".[dask]"' in output
