"""A live stream on one worker."""

import gc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
import runners
from router import Client, ops
from runners import DaskRunner, ExecutionError, RemoteError
from tests.clusters import Cluster, eventually
from tests.sized_layers import SizedLayers


def test_a_stream_stays_on_one_worker(cluster, dense):
    with Client(cluster.spec) as client:
        x = client.tensor(dense.x)
        for _ in range(3000):  # More than one delivery holds.
            x = x + 1
        assert_array_equal(x.numpy(), dense.x + 3000, strict=True)
        assert_array_equal(client.run(dense.graph, x - 3000).numpy(), dense.expected, strict=True)
        assert sorted(cluster.services().values()) == [0, 1]
        del x
        client.sync()
        assert client.stats().stored_tensors == 0
    assert client.stats().ops_executed >= 3000


@pytest.mark.parametrize("shape", [(), (0, 3), (700, 900)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool, ml_dtypes.bfloat16])
def test_values_come_back_as_they_went(cluster, normal, shape, dtype):
    array = np.asarray(normal(*shape) * 9).astype(dtype)
    with Client(cluster.client) as client:
        assert_array_equal(client.tensor(array).numpy(), array, strict=True)


def test_a_route_can_name_a_cluster(cluster, dense):
    with Client(routes={"scope:body": cluster.spec}) as client:
        assert_array_equal(client.run(dense.graph, dense.x).numpy(), dense.expected, strict=True)
        assert_array_equal(dense.forward(client.tensor(dense.x)).numpy(), dense.expected, strict=True)
        assert cluster.spec in str(client.explain(dense.graph))
        assert client.stats().moved_bytes > 0


def test_ops_are_timed_on_the_worker(cluster, watched):
    graph = router.capture(ops.exp, np.zeros(1))
    with Client(DaskRunner(cluster.spec, watched)) as client:
        x = client.tensor([0.05], "f64")
        client.flush()
        op = ir.ExpOpIr.create(x.ir, client.create_empty_handle)
        assert client._recorder.session.time(op) >= 0.05
        assert client.run(graph, x).item() in cluster.pids().values()


def test_a_failure_affects_only_what_depends_on_it(cluster, failing_runner):
    with Client(DaskRunner(cluster.spec, failing_runner)) as client:
        x = client.tensor([-1.0, 2.0])
        bad, good = ops.exp(x) + 1, ops.exp(ops.abs(x))
        with pytest.raises(ExecutionError, match=r"exp.*test_session.py:\d+.*planted fault"):
            bad.numpy()
        assert_allclose(good.numpy(), np.exp([1, 2]), rtol=1e-6)


def test_strict_reaches_the_worker(cluster):
    class Idle(runners.NumpyRunner):
        def declines(self, op):
            return "it is idle"

    runner = DaskRunner(cluster.spec, Idle())
    with Client(runner) as lenient, Client(runner, strict=True) as strict:
        assert (-lenient.tensor(1.0)).item() == -1
        with pytest.raises(ir.UnsupportedOpError, match="it is idle"):
            (-strict.tensor(1.0)).item()


@pytest.mark.parametrize("busy", [False, True])
def test_a_lost_worker_takes_the_tensors_with_it(cluster, watched, busy):
    with Client(DaskRunner(cluster.spec, watched)) as client:
        x = client.tensor([0.0])
        pid = int(ops.exp(x).item())
        if busy:
            x = ops.exp(x + 600)
            client.flush()
        cluster.kill(pid)
        for attempt in (x.numpy, client.sync):
            with pytest.raises(RemoteError, match=r"tensors are gone.*has died") as caught:
                attempt()
            assert cluster.spec in str(caught.value)
    with Client(cluster.spec) as client:
        assert (client.tensor(2.0) * 3).item() == 6


def test_a_client_need_not_be_closed(cluster):
    assert (Client(cluster.spec).tensor(2.0) * 3).item() == 6
    gc.collect()
    eventually(cluster.is_empty)


def test_a_worker_refuses_what_would_get_it_killed():
    with Cluster(1, memory_limit="2GiB") as cluster, Client(cluster.spec) as client:
        with pytest.raises(ExecutionError, match="--memory-limit"):
            client.ones((1 << 15, 1 << 15)).sum().item()
        assert client.ones((4,)).sum().item() == 4


def test_a_graph_with_named_sizes_keeps_one_copy_of_its_weights_on_the_worker(cluster):
    layers = SizedLayers(128)
    with Client(cluster.spec) as client:
        for rows in (1, 5, 2, 5):
            layers.check(client, rows)
        client.sync()
        assert client.stats().stored_bytes == layers.weight.nbytes
    inputs = [layers.input(rows) for rows in (3, 1, 4, 3)]
    for x, found in zip(inputs, router.map(layers.graph, inputs, cluster.spec), strict=True):
        assert_array_equal(found, layers.expected(x))
