"""A server keeps one copy of equal weights, and counts it and its packed form once."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
import runners
from router import Client, ops
from runners import RemoteError
from runners.remote.limits import Limits
from runners.specs import resolve
from tests.servers import serving, wait_until

MIB = 1 << 20


def layer(value, rows=4, side=2048):
    """Its weight takes 16 MiB, packed too: one element, which ``check`` multiplies by 0, does not fit bf16."""
    weight = np.full((side, side), value, np.float32)
    weight[0, 0] = 0.1
    return router.capture(lambda x: ops.linear(x, weight), ir.Spec((rows, side)))


def check(client, graph, value):
    shape = graph.inputs["x"].shape
    x = np.ones(shape, np.float32)
    x[:, 0] = 0
    assert_array_equal(client.run(graph, x), value * (shape[1] - 1))


@pytest.fixture
def hosted():
    """Starts a server in this process. It gives a maker of clients, and the MiB that the server counts."""
    with contextlib.ExitStack() as stack:

        def start(runner, **limits):
            server = stack.enter_context(serving(resolve(runner), limits=Limits(**limits)))
            stack.callback(wait_until, lambda: server._budget.used == 0)
            return lambda: stack.enter_context(Client(str(server.address))), lambda: server._budget.used // MIB

        yield start


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
def test_more_clients_of_a_model_add_no_copy_of_it(serve, runner):
    server, graph = serve("--runner", runner), layer(1, side=4096)  # 64 MiB
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.client()) for _ in range(5)]
        check(clients[0], graph, 1)
        first = server.memory
        for client in clients[1:]:
            check(client, graph, 1)
        assert server.memory - first < 32 * MIB
        clients[0].close()
        check(clients[-1], graph, 1)


@pytest.mark.parametrize("routed", [False, True])
def test_a_weight_and_its_packed_copy_are_counted_once_until_the_last_graph_goes(hosted, routed):
    connect, used = hosted(runners.RoutingRunner("numba", {"relu": "numpy"}) if routed else "numba", memory=70 * MIB)
    clients, graphs = [connect() for _ in range(3)], [layer(1, rows) for rows in range(4, 8)]
    for client in clients:
        for index in range(len(graphs)):
            check(client, graphs[index], 1)
            assert used() == 32
    clients[0].close()
    del graphs[1:]
    for client in clients[1:]:
        check(client, graphs[0], 1)
    assert used() == 32
    graphs.clear()
    for client in clients[1:]:
        client.sync()
    wait_until(lambda: used() == 0)


@pytest.mark.parametrize("runner", ["numba", "onnxruntime"])
def test_packed_copies_count_towards_the_limit(hosted, runner):
    """Each model takes 32 MiB once it is packed, and 16 more while it runs. Unpacked, all three would fit."""
    connect, used = hosted(runner, memory=100 * MIB)
    clients, graphs = [connect() for _ in range(3)], [layer(value) for value in (1, 2, 3)]
    check(clients[0], graphs[0], 1)
    check(clients[1], graphs[1], 2)
    with pytest.raises(RemoteError, match=r"needs 16\.00 MiB of memory.*--max-memory"):
        check(clients[2], graphs[2], 3)
    assert used() <= 100
    clients[0].close()
    wait_until(lambda: used() <= 48)
    check(clients[2], graphs[2], 3)


@pytest.mark.parametrize("limit", [40, 60])
def test_a_clients_own_limit_does_not_depend_on_what_others_hold(hosted, limit):
    def outcome(others_value):
        connect, _ = hosted("numba", client_memory=limit * MIB)
        other, client, graphs = connect(), connect(), (layer(others_value), layer(1))
        with contextlib.suppress(RemoteError):
            check(other, graphs[0], others_value)
        try:
            check(client, graphs[1], 1)
        except RemoteError as error:
            return str(error).partition(" refused: ")[2]
        return client.stats()

    found = list(map(outcome, (1, 2)))
    assert found[0] == found[1]
    assert ("needs 16.00 MiB" in str(found[0])) == (limit == 40)


@pytest.mark.parametrize("runner", ["numpy", "torch"])
def test_a_view_of_a_weight_is_not_counted(hosted, runner):
    connect, used = hosted(runner)
    weight = np.ones((1024, 1024), np.float32)
    graph = router.capture(lambda x: x @ x.client.tensor(weight).transpose(0, 1), ir.Spec((4, 1024)))
    check(connect(), graph, 1)
    assert used() == 4


def test_a_refusal_does_not_tell_whether_a_guess_is_another_clients_tensor(hosted):
    def refusal(guess):
        connect, _ = hosted("numpy", memory=32 * MIB)
        owner, guesser = connect(), connect()
        _held = [client.tensor(np.full(MIB, value, np.float32)) for client, value in ((owner, 1), (guesser, guess))]
        owner.sync()
        with pytest.raises(RemoteError, match="is free") as error:
            guesser.zeros(1 << 30).numpy()
        return str(error.value).partition(" failed: ")[2]

    assert refusal(1) == refusal(2)


def test_live_tensors_are_shared_too_and_outlive_their_first_owner(hosted):
    connect, used = hosted("numpy")
    array = np.arange(MIB, dtype=np.float32)
    first, second = connect(), connect()
    tensors = [client.tensor(array) for client in (first, second)]
    different = second.tensor(np.where(array == 77, 0, array))
    first.sync(), second.sync()
    assert used() == 8
    first.close()
    assert_array_equal(tensors[1], array)
    assert different[77].item() == 0
    assert used() == 8
