"""The life of a client and its tensors: laziness, fan-out, dropping, threads and closing."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
import runners
from router import Client, ops


def test_nothing_runs_until_a_value_is_read(client):
    y = ops.relu(client.tensor([[-1.0, 2.0]], "f32") * 3)
    assert (y.shape, y.dtype, y.client, str(y.ir)) == ((1, 2), ir.DType("f32"), client, "f32[1,2]")
    assert (client.stats().ops_recorded, client.stats().ops_executed) == (2, 0)
    assert y.numpy().tolist() == y.numpy().tolist() == [[0, 6]]
    assert client.stats().ops_executed == 2


@pytest.mark.parametrize("method", ["flush", "sync"])
def test_the_queue_can_be_run_without_a_read(client, method):
    y = client.tensor([1.0]) + 1
    getattr(client, method)()
    assert client.stats().ops_executed == 1
    assert y.item() == 2


def test_an_op_can_be_created_and_registered_by_hand(client):
    x, w = client.tensor(np.arange(16.0).reshape(1, 1, 4, 4)), client.tensor(np.ones((1, 1, 2, 2)))
    op = ir.Conv2dOpIr.create(x.ir, w.ir, None, ir.ConvOptions(stride=2), client.create_empty_handle)
    (y,) = client.register(op)
    assert (op.name, op.inputs, op.outputs) == ("conv2d", (x.ir, w.ir), (y.ir,))
    assert y.numpy().tolist() == [[[[10, 18], [42, 50]]]]


def test_one_op_fans_out_to_handles_that_live_apart(client):
    pooled = ops.max_pool2d_with_indices(client.tensor([[[[1.0, 4.0], [3.0, 2.0]]]]), 2)
    assert pooled.output.item() == 4
    indices = pooled.indices
    del pooled
    assert indices.item() == 1
    assert (client.stats().ops_executed, client.stats().live_tensors) == (1, 1)


def test_an_invalid_op_names_its_values_and_records_nothing(client, normal):
    x = client.tensor(normal(1, 3, 8, 8))
    with pytest.raises(ir.InvalidOpError, match=r"conv2d: x f32\[1,3,8,8\].*weight f32\[16,4,3,3\]"):
        ops.conv2d(x, normal(16, 4, 3, 3))
    client.sync()
    assert (client.stats().ops_recorded, client.stats().live_tensors) == (0, 1)


def test_dtypes_are_never_promoted(client):
    with pytest.raises(ir.InvalidOpError, match="cast"):
        client.tensor([1], "f32") + client.tensor([1], "f64")


def test_tensors_of_two_clients_do_not_mix(client):
    with Client() as other, pytest.raises(ir.OpstreamError, match=r"\.to"):
        client.tensor([1.0]) + other.tensor([1.0])


def test_an_unknown_runner_is_refused_with_the_known_ones():
    with pytest.raises(ir.OpstreamError, match=r"nunpy.*numpy"):
        Client("nunpy")


def test_a_dropped_handle_frees_its_value(client):
    x = client.tensor(np.ones(1000, np.float32))
    y = x + 1 + 1
    client.sync()
    assert (client.stats().live_tensors, client.stats().live_bytes) == (2, 8000)
    del x, y
    client.sync()
    assert (client.stats().live_tensors, client.stats().live_bytes) == (0, 0)


def test_a_value_outlives_its_handle_while_queued_ops_need_it(client):
    x = client.tensor([3.0])
    y, z = x * x, x + 1
    del x
    assert (z.item(), y.item()) == (4, 9)


def test_an_operand_is_freed_without_the_collector(client):
    x = client.tensor([1.0])
    operand = weakref.ref(x)
    gc.disable()
    try:
        x = x + np.ones(1)
        assert operand() is None
    finally:
        gc.enable()


def test_a_handle_in_a_cycle_is_freed_by_the_collector(client):
    cycle = [client.tensor([1.0]) + 1]
    cycle.append(cycle)
    client.sync()
    del cycle
    gc.collect()
    client.sync()
    assert client.stats().live_tensors == 0


def test_threads_share_a_client(client):
    one = client.tensor(1)

    def count(start):
        total = client.tensor(start)
        for step in range(1, 3001):
            total = total + one
            if step % 500 == 0:
                assert total.item() == start + step

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, range(0, 60_000, 10_000)))
    client.sync()
    stats = client.stats()
    assert (stats.ops_recorded, stats.ops_executed, stats.live_tensors) == (18_000, 18_000, 1)


def test_threads_share_a_graph(client):
    graph = router.capture(lambda x: ops.relu(x + 1) * 2, ir.Spec((50_000,), "f64"))

    def replay(value):
        assert_array_equal(client.run(graph, np.full(50_000, float(value))).numpy(), 2 * value + 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(replay, range(100)))


@pytest.mark.parametrize(
    "use",
    [lambda x: x.numpy(), lambda x: x + 1, lambda x: x.client.tensor([1.0])],
    ids=["read", "op", "upload"],
)
def test_a_closed_client_says_so(use):
    with Client() as client:
        x = client.tensor([1.0])
    client.close()
    assert client.stats().live_bytes == 0
    with pytest.raises(ir.OpstreamError, match="closed"):
        use(x)


def test_an_array_outlives_its_client():
    with Client() as client:
        array = (client.tensor([1.0]) + 1).numpy()
    assert array.tolist() == [2]


def test_a_client_need_not_be_closed():
    x = Client().tensor([1.0]) + 1
    client = weakref.ref(x.client)
    assert x.item() == 2
    del x
    gc.collect()
    assert client() is None


@pytest.mark.parametrize("replayed", [False, True])
def test_work_goes_on_after_ctrl_c(replayed):
    presses = [KeyboardInterrupt()]

    class Interrupted(runners.NumpyRunner): ...

    @Interrupted.kernel(ir.NegOpIr)
    def neg(op, x):
        if presses:
            raise presses.pop()
        return -x

    def program(x):
        return ops.neg(x * 2 + 1) * 10

    with Client(Interrupted()) as client:
        x = client.tensor([1.0])
        y = client.run(router.capture(program, x), x) if replayed else program(x)
        with pytest.raises(KeyboardInterrupt):
            y.numpy()
        assert (y.item(), x.item()) == (-30, 1)
