"""What crosses between runners, and when."""

import itertools
import threading

import numpy as np
import pytest

import ir
import router
from router import Client, ops
from runners.routing.runner import RoutingRunner


def test_a_tensor_moves_on_demand_once_and_its_copy_goes_with_it(spy, normal):
    other = spy()
    with Client(routes={"exp": other, "tanh": other}) as client:
        x = -client.tensor(normal(5))
        x.numpy()
        assert other.uploads == []
        for function in (ops.exp, ops.tanh, ops.exp):
            function(x).numpy()
        client.sync()
        assert (len(other.uploads), client.stats().moved_bytes, client.stats().stored_tensors) == (1, 20, 2)
        del x
        client.sync()
        assert client.stats().stored_tensors == 0


def test_an_upload_goes_straight_to_the_runner_that_needs_it(spy, normal):
    default, other, array = spy(), spy(), normal(5)
    with Client(default, {"exp": other}) as client:
        x = client.tensor(array)
        np.testing.assert_array_equal(x.numpy(), array)
        np.testing.assert_allclose(ops.exp(x).numpy(), np.exp(array), rtol=1e-6)
    assert (len(default.uploads), len(other.uploads)) == (0, 1)


def test_constants_and_what_is_made_of_them_stay_where_they_are_used(spy, normal):
    other, weight, x = spy(), normal(3, 4), normal(2, 4)
    with Client(routes={"linear": other}) as client:
        held = client.tensor(weight)
        graph = router.capture(lambda x: ops.linear(-x, held.T), x)
        for _ in range(3):
            np.testing.assert_allclose(client.run(graph, x).numpy(), -x @ weight.T, atol=1e-6)
    assert sorted(array.shape for array in other.uploads) == [(2, 4)] * 3 + [(4, 3)]


def test_neighbours_go_as_one_sub_graph_that_is_prepared_once(spy, normal):
    default, other = spy(), spy()
    graph = router.capture(lambda x: ops.abs(-ops.tanh(ops.exp(ops.relu(x + 1)))), normal(3))
    with Client(default, {"exp": other, "tanh": other}) as client:
        for _ in range(2):
            client.run(graph, normal(3)).numpy()
    assert (default.graphs, other.graphs) == ([["add", "relu"], ["neg", "abs"]], [["exp", "tanh"]])


def test_numpy_and_torch_share_memory(spy, normal):
    made = []

    @spy.kernel(ir.NegOpIr)
    def neg(op, x):
        made.append(-x)
        return made[0]

    default = spy()
    with Client(default, {"reshape": "torch"}) as client:
        ops.exp(ops.reshape(-client.tensor(normal(4, 6)), (24,))).numpy()
    assert default.uploads[-1].shape == (24,)
    assert np.shares_memory(default.uploads[-1], made[0])


@pytest.mark.parametrize("replayed", [False, True])
def test_independent_runners_work_at_the_same_time(spy, normal, replayed):
    barrier, x = threading.Barrier(2, timeout=10), normal(3)

    @spy.kernel(ir.ExpOpIr, ir.TanhOpIr)
    def meet(op, x):
        barrier.wait()
        return x

    def branches(x):
        stem = -x
        return ops.exp(stem) + ops.tanh(stem)

    with Client(spy(), {"tanh": spy()}) as client:
        result = client.run(router.capture(branches, x), x) if replayed else branches(client.tensor(x))
        np.testing.assert_array_equal(result.numpy(), -2 * x)


def test_a_routing_runner_can_be_a_route(spy, dense):
    other = spy()
    with Client(routes={"scope:body": RoutingRunner("numpy", {"relu": other})}) as client:
        np.testing.assert_array_equal(client.run(dense.graph, dense.x).numpy(), dense.expected)
    assert other.graphs == [["relu"]]


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i64", "bool"])
def test_to_works_between_any_two_clients(server, dtype):
    array = np.arange(6).reshape(2, 3).astype(ir.DType(dtype).numpy)
    for first, second in itertools.product(["numpy", "torch", server.address], repeat=2):
        with Client(second) as target:
            with Client(first) as source:
                moved = source.tensor(array).T.to(target)
            assert moved.client is target
            np.testing.assert_array_equal(moved.T.numpy(), array, strict=True)


def test_to_keeps_a_tensor_that_is_there_and_refuses_what_is_no_open_client(client):
    x = client.tensor([1.0])
    assert x.to(client) is x
    with pytest.raises(ir.InvalidOpError, match="use cast"):
        x.to("f16")
    with Client() as closed:
        pass
    with pytest.raises(ir.OpstreamError, match="closed"):
        x.to(closed)
