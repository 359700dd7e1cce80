"""A prepared replay does less work, and gives the same results."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
import runners
from router import Client, ops


@pytest.fixture
def counted():
    """A client, and the list to which each call of its exp kernel adds."""
    calls = []

    class Counting(runners.NumpyRunner): ...

    @Counting.kernel(ir.ExpOpIr)
    def exp(op, x):
        calls.append(op)
        return np.exp(x)

    with Client(Counting()) as client:
        yield client, calls


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_dead_ops_stay_in_the_graph_but_do_not_run(counted):
    client, calls = counted
    graph = router.capture(lambda x: (ops.exp(x) + 1, -x)[1], np.ones(1))
    assert client.run(graph, np.ones(1)).item() == -1
    assert [op.name for op in graph.ops] == ["exp", "add", "neg"]
    assert calls == []


def test_ops_on_constants_run_once(counted):
    client, calls = counted
    inner = router.capture(lambda x, w: x + ops.exp(w * 2), np.ones(1), np.ones(1))
    graph = router.capture(lambda x: client.run(inner, x, np.zeros(1)), np.ones(1))
    assert "exp" in [op.name for op in graph.ops]
    assert [client.run(graph, np.array([value])).item() for value in (1.0, 2.0, 3.0)] == [2, 3, 4]
    assert len(calls) == 1


@pytest.mark.parametrize("case", ["plain", "bias", "groups", "conv is an output", "shared weight", "mean is an input"])
def test_batch_norm_after_a_conv_agrees_with_pytorch(client, normal, case):
    import torch
    from torch.nn import functional

    groups = 2 if case == "groups" else 1
    x, weight, bias = normal(2, 4, 5, 6), normal(6, 4 // groups, 3, 3), normal(6) if case == "bias" else None
    gamma, beta, mean, variance = normal(6), normal(6), normal(6), normal(6) ** 2

    def block(x, given_mean):
        conv = ops.conv2d(x, weight, bias, padding=1, groups=groups)
        y = ops.batch_norm(conv, gamma, beta, given_mean if case == "mean is an input" else mean, variance, epsilon=0.1)
        if case == "shared weight":
            return y, ops.conv2d(x, weight, padding=1)
        return (y, conv) if case == "conv is an output" else (y,)

    operands = (None if array is None else torch.tensor(array) for array in (x, weight, bias))
    conv = functional.conv2d(*operands, padding=1, groups=groups)
    normed = functional.batch_norm(conv, *map(torch.tensor, (mean, variance, gamma, beta)), eps=0.1)
    graph = router.capture(block, x, mean)
    saved = ir.dumps(graph)
    for result, expected in zip(client.run(graph, x, mean), (normed, conv), strict=False):
        assert_allclose(result.numpy(), expected.numpy(), atol=1e-4)
    assert ir.dumps(graph) == saved


def test_folding_batch_norm_does_not_overflow_f16_weights(client):
    x, weight = np.full((1, 1, 1, 1), 2**-10, np.float16), np.full((1, 1, 1, 1), 512, np.float16)
    one, zero = np.ones(1, np.float16), np.zeros(1, np.float16)
    graph = router.capture(lambda x: ops.batch_norm(ops.conv2d(x, weight), one * 512, zero, zero, one), x)
    assert client.run(graph, x).item() == 256


def test_values_are_freed_at_their_last_use(client):
    def chain(x):
        for _ in range(50):
            x = ops.relu(x + 1)
        return x

    x = np.zeros(1 << 18)
    graph = router.capture(chain, x)
    assert peak_bytes(lambda: assert_array_equal(client.run(graph, x).numpy(), 50)) < 8 * x.nbytes


def test_the_cache_of_plans_is_bounded(counted):
    client, calls = counted
    inner = router.capture(lambda x, w: x + ops.exp(w), np.ones(1), np.ones(1))
    graphs = [router.capture(lambda x: client.run(inner, x, np.zeros(1)), np.ones(1)) for _ in range(300)]
    assert {client.run(graph, np.ones(1)).item() for graph in [*graphs, graphs[0]]} == {2}
    assert len(calls) == 301


UNARY = [
    (ops.relu, lambda x: np.maximum(x, 0)),
    (ops.neg, np.negative),
    (lambda x: x + 1, lambda x: x + 1),
    (lambda x: ops.cast(x, "f64"), lambda x: x),
    (lambda x: x.reshape((-1,)).reshape(x.shape), lambda x: x),
    (lambda x: ops.permute(x, (0, 1, 3, 2)), lambda x: x.transpose(0, 1, 3, 2)),
    (lambda x: ops.max_pool2d(x, 1), lambda x: x),
    (lambda x: ops.conv2d(x, np.eye(4)[::-1].reshape(4, 4, 1, 1)), lambda x: x[:, ::-1]),
]
BINARY = [(ops.add, np.add), (ops.sub, np.subtract), (ops.maximum, np.maximum)]
RECORDED, REFERENCE = 0, 1


def random_program(seed, side, x, weight):
    """Ops that can work in place, mixed with ops that can return a view, on values that are used again."""
    rng = np.random.default_rng(seed)
    values = [x, weight]
    for _ in range(20):
        table, arity = (UNARY, 1) if rng.random() < 0.65 else (BINARY, 2)
        operands = [values[index] for index in rng.integers(max(0, len(values) - 4), len(values), arity)]
        values.append(table[rng.integers(len(table))][side](*operands))
    return [values[-1], *(values[index] for index in rng.integers(len(values), size=2))]


@pytest.mark.parametrize("seed", range(40))
def test_reusing_buffers_harms_no_input_constant_or_earlier_result(client, seed):
    weight, *inputs = np.random.default_rng(seed).integers(-9, 9, (4, 2, 4, 32, 32)).astype(np.float64)
    held = client.tensor(weight)
    graph = router.capture(lambda x: random_program(seed, RECORDED, x, held), weight)
    loaded = ir.loads(ir.dumps(graph))
    tensors = [client.tensor(x) for x in inputs]
    for run in (
        lambda x: client.run(graph, x),
        lambda x: client.run(loaded, x),
        lambda x: random_program(seed, RECORDED, x, held),
    ):
        results = [run(x) for x in tensors]
        for result, x in zip(results, inputs, strict=True):
            assert_array_equal([y.numpy() for y in result], random_program(seed, REFERENCE, x, weight))
    assert_array_equal([tensor.numpy() for tensor in [held, *tensors]], [weight, *inputs])
