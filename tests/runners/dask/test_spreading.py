"""`router.map` on a real cluster."""

import asyncio
import contextlib
import copy
import functools
import gc
import itertools
import os
import subprocess
import sys
import time

import dask
import distributed
import ml_dtypes
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import ir
import router
import runners
from router import CaptureError, Client, ops
from router.cli import main
from runners import DaskRunner, ExecutionError, RemoteError
from runners.dask.session import StreamService
from runners.errors import BadRunnerError
from tests.clusters import Cluster, eventually
from tests.forks import run_forking

PAIR = ir.Spec((2,), "f64")
TAGGED = router.capture(lambda x: (x[1] * 2, ops.exp(x)[0]), PAIR)
"""On the watched runner: twice a batch's number, and the process that ran it."""


def numbered(numbers, seconds=0.02):
    return (np.array([seconds, number], np.float64) for number in numbers)


@pytest.mark.parametrize("form", ["spec", "spec with runner", "distributed.Client", "our client"])
def test_results_come_in_order(cluster, dense, form):
    with Client(cluster.spec) as ours:
        forms = {"spec": cluster.spec, "spec with runner": f"{cluster.spec}/numpy", "our client": ours}
        batches = [dense.x * scale for scale in range(20)]
        results = list(router.map(dense.graph, batches, runner=forms.get(form, cluster.client)))
    for batch, result in zip(batches, results, strict=True):
        assert_array_equal(result, np.maximum(batch @ dense.weight + dense.bias, 0) * 2, strict=True)
        assert result.flags.writeable
    assert cluster.client.submit(abs, -1).result() == 1


def test_nesting_dtypes_and_large_tensors_survive(cluster, recwarn):
    weight, half = np.arange(3 << 20, dtype=np.float32), np.array([1.5, -2], ml_dtypes.bfloat16)
    graph = router.capture(lambda x, h: {"sum": x + weight, "rest": (h * 2, h[0] > 0, h[:0])}, weight, half)
    (result,) = router.map(graph, [(weight, half)], cluster.spec)
    assert_array_equal(result["sum"], weight * 2, strict=True)
    for found, expected in zip(result["rest"], (half + half, np.array(True), half[:0]), strict=True):
        assert_array_equal(found, expected, strict=True)
    assert not [warning for warning in recwarn if "large graph" in str(warning.message)]


def test_each_worker_prepares_once_and_takes_a_share(cluster, watched, monkeypatch):
    monkeypatch.setattr(ir.Graph, "__reduce_ex__", lambda *_: pytest.fail("a graph was pickled"))
    batches = itertools.chain(numbered([0], seconds=1), numbered(range(1, 40)))  # The first is overtaken.
    doubled, pids = zip(*router.map(TAGGED, batches, DaskRunner(cluster.spec, watched)), strict=True)
    assert list(doubled) == list(range(0, 80, 2))
    assert sorted(set(map(int, pids))) == watched.preparers() == sorted(cluster.pids().values())


def test_a_killed_workers_batches_run_again_and_its_successor_joins_in(cluster, watched):
    before, seen = set(cluster.pids().values()), []
    results = router.map(TAGGED, numbered(range(600), seconds=0.1), DaskRunner(cluster.spec, watched))
    for doubled, pid in results:
        seen.append((int(doubled), int(pid)))
        if before == {pid for _, pid in seen} and seen[-1][1] not in [pid for _, pid in seen[:-1]]:
            cluster.kill(int(pid))
        if int(pid) not in before:
            break
    results.close()
    doubled, pids = zip(*seen, strict=True)
    assert list(doubled) == list(range(0, 2 * len(seen), 2))
    assert watched.preparers() == sorted(set(pids))
    assert len(set(pids)) == 3


def test_a_batch_that_kills_every_worker_is_given_up(cluster, monkeypatch):
    class Fatal(runners.NumpyRunner): ...

    Fatal.kernel(ir.ExpOpIr)(lambda op, x: os._exit(1) if x[1] else x)
    monkeypatch.setattr(cluster.local.scheduler, "allowed_failures", 1)
    results = router.map(TAGGED, numbered([0, 1]), DaskRunner(cluster.spec, Fatal()), in_flight=1)
    assert next(results)[0] == 0
    with pytest.raises(RemoteError, match=r"batch 1: .* died, 2 in all"):
        next(results)


def test_a_kernel_may_outlast_the_timeout(cluster, watched):
    assert next(router.map(TAGGED, numbered([4], seconds=5), DaskRunner(cluster.spec, watched, timeout=3)))[0] == 8


@pytest.mark.parametrize(("in_flight", "most"), [(None, 6), (2, 2)])
def test_an_endless_source_is_taken_a_little_ahead(cluster, in_flight, most):
    counter, buffer = itertools.count(), np.zeros(2)

    def refilled():
        for number in counter:
            buffer[1] = number
            yield buffer

    results = router.map(TAGGED, refilled(), cluster.spec, in_flight=in_flight)
    assert [doubled for doubled, _ in itertools.islice(results, 30)] == list(range(0, 60, 2))
    assert next(counter) == 29 + most


def test_a_wrong_batch_is_named_after_the_results_before_it(cluster):
    results = router.map(TAGGED, [*numbered(range(3)), np.zeros(5), *numbered([4])], cluster.spec)
    assert [next(results)[0] for _ in range(3)] == [0, 2, 4]
    with pytest.raises(CaptureError, match=r"batch 3: the input 'x' must be f64\[2\], but is f64\[5\]"):
        next(results)


def test_a_kernels_failure_is_an_execution_error(cluster, failing_runner):
    results = router.map(TAGGED, numbered([1, 2, -3, 4]), DaskRunner(cluster.client, failing_runner))
    assert [next(results)[0] for _ in range(2)] == [2, 4]
    with pytest.raises(ExecutionError, match=r"batch 2: exp.*test_spreading.py:\d+.*planted fault"):
        next(results)


def test_a_worker_says_what_is_wrong_with_its_runner(cluster):
    with pytest.raises(BadRunnerError, match="Did you mean 'numpy'"):
        next(router.map(TAGGED, numbered([1]), f"{cluster.spec}/numpi"))


def test_a_loaded_graphs_memory_limit_holds_on_the_workers(cluster):
    graph = router.capture(lambda x: ops.exp(x + np.zeros((1000, 1))), ir.Spec((1000,), "f64"))
    with pytest.raises(ExecutionError, match=r"past the limit of 1\.00 MiB"):
        next(router.map(ir.loads(ir.dumps(graph), max_memory="1M"), [np.zeros(1000)], cluster.spec))


@pytest.mark.parametrize("own_client", [False, True])
@pytest.mark.parametrize("how", ["close", "drop"])
def test_an_abandoned_iterator_frees_the_cluster(cluster, own_client, how):
    results = router.map(TAGGED, numbered(itertools.count()), cluster.client if own_client else cluster.spec)
    next(results)
    assert not cluster.is_empty()
    if how == "close":
        results.close()
    else:
        del results
        gc.collect()
    eventually(cluster.is_empty)


def test_giving_up_a_result_spares_the_other_fetches_of_the_users_client(cluster):
    """Dask merges the fetches that wait for their turn. Here one of ours and one of the user's wait together."""
    with distributed.Client(cluster.local, set_as_default=False) as client:
        turns = client._gather_semaphore = asyncio.Semaphore(0)
        lease = DaskRunner(client).open_lease(StreamService)
        ours = lease.start(lease.call_any(None))
        eventually(lambda: client._gather_future)
        theirs = lease.start(client.submit(abs, -3)._result())
        eventually(lambda: len(client._gather_keys) == 2)
        lease.close()
        eventually(ours.done)
        client.loop.add_callback(turns.release)
        assert theirs.result(60) == 3
        assert client.submit(abs, -4).result(60) == 4


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_program_that_ends_midway_frees_the_cluster(cluster, ending):
    program = f"""
import itertools, os, router
results = router.map(router.capture(lambda x: -x, 1.0), itertools.repeat(2.0), {cluster.spec!r})
client = router.Client({cluster.spec!r})
print(next(results), (client.tensor(3.0) * 2).item(), flush=True)
{ending}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "-2.0 6.0\n", "")
    eventually(cluster.is_empty)


def test_the_command_spreads_rows(cluster, dense, normal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dense.graph.save("dense.ops")
    np.save("x.npy", x := np.round(normal(41, 3) * 9))
    arguments = f"replay dense.ops --input x.npy --batch-size 2 --output out.npz --runner {cluster.spec}"
    assert CliRunner().invoke(main, arguments.split(), catch_exceptions=False).exit_code == 0
    with np.load("out.npz") as saved:
        assert_array_equal(saved["output"], np.maximum(x @ dense.weight + dense.bias, 0) * 2, strict=True)


def test_nothing_listens_beyond_loopback(cluster):
    processes = map(psutil.Process, [os.getpid(), *cluster.pids().values()])
    with Client(cluster.spec):
        sockets = [found for process in processes for found in process.net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_cluster_without_workers_is_an_error_until_one_joins():
    with Cluster(0, processes=False, protocol="tcp://") as cluster:
        impatient = DaskRunner(cluster.spec, timeout=1)
        for attempt in (lambda: next(router.map(TAGGED, numbered([1]), impatient)), lambda: Client(impatient)):
            with pytest.raises(RemoteError, match="no worker") as caught:
                attempt()
            assert cluster.spec in str(caught.value)

        def batches():
            yield from numbered([1])
            cluster.local.scale(1)
            yield from numbered([2])

        assert [doubled for doubled, _ in router.map(TAGGED, batches(), cluster.spec)] == [2, 4]


def test_a_large_batch_changes_no_setting_and_is_not_kept(cluster, monkeypatch, recwarn):
    x, settings, submit = np.arange(3 << 20, dtype=np.float32), [], distributed.Client.submit

    def watched(*arguments, **options):
        settings.append(copy.deepcopy(dask.config.config))
        return submit(*arguments, **options)

    monkeypatch.setattr(distributed.Client, "submit", watched)
    results = router.map(router.capture(lambda x: x.max(), x), [x, -x], cluster.spec)
    assert [next(results), next(results)] == [x[-1], 0]
    assert [entry.arguments for entry in cluster.local.scheduler.plugins["opstream"]._leases.values()] == [{}]
    results.close()
    assert settings == [dask.config.config] * 2
    assert not [warning for warning in recwarn if "large graph" in str(warning.message)]


@pytest.mark.parametrize("how", ["client", "map"])
def test_closing_stops_a_workers_replay(cluster, tmp_path, how):
    log = tmp_path / "ops"

    class SlowRunner(runners.NumpyRunner): ...

    @SlowRunner.kernel(ir.ExpOpIr)
    def exp(op, x):
        with log.open("a") as file:
            file.write(".")
        time.sleep(x[0])
        return x

    def has_stopped():
        before = log.read_text()
        time.sleep(0.5)
        return log.read_text() == before

    graph = router.capture(lambda x: functools.reduce(lambda x, _: ops.exp(x), range(1000), x), PAIR)
    runner = DaskRunner(cluster.spec, SlowRunner())
    results = router.map(graph, [np.zeros(2), np.full(2, 0.1)], runner)
    with Client(runner) as client, contextlib.closing(results):
        if how == "map":
            next(results)
        else:
            _result = client.run(graph, np.full(2, 0.1))
            client.flush()
        eventually(lambda: log.exists() and len(log.read_text()) > (1000 if how == "map" else 0))
    eventually(has_stopped, seconds=20)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.exhaustive
def test_a_forked_child_needs_its_own_connection(cluster):
    program = """
        import distributed

        x = np.ones(3 << 20, np.float32)
        graph, address = router.capture(lambda x: x * 2, x), sys.argv[1]
        theirs = distributed.Client(address.removeprefix("dask+"), set_as_default=False)
        client, results = Client(address), router.map(graph, [x] * 4, address)
        live = lambda client: client.run(graph, x).numpy().max()
        attempt(lambda: (live(client) + next(results).max()))
        in_child(
            lambda: live(client),
            lambda: list(results),
            lambda: Client(theirs),
            lambda: live(Client(address)),
            client.close,
        )
        attempt(lambda: live(client) + sum(result.max() for result in results) + live(Client(theirs)))
    """
    before, *refusals, own, closed, after = run_forking(program, cluster.spec)
    assert ["fork" in refusal for refusal in refusals] == [True] * 3
    assert (before, own, closed, after) == ("4.0", "2.0", "None", "10.0")


def test_batches_of_different_sizes_are_each_held_to_the_memory_limit(cluster):
    graph = ir.loads(ir.dumps(router.capture(lambda x: (x[:, None] * x).sum(1), ir.Spec(("n",)))), max_memory="1M")
    batches = [np.arange(size, dtype=np.float32) for size in (3, 1, 7, 3, 1000)]
    for runner in ("numpy", cluster.spec):
        results = router.map(graph, batches, runner)
        for batch in batches[:-1]:
            assert_array_equal(next(results), batch * batch.sum())
        with pytest.raises(ExecutionError, match=r"batch 4: .*past the limit"):
            next(results)
