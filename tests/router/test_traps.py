"""Replay never misleads: each way in which it could is refused, or is harmless."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from router import Client, ops

X = np.array([[1, -2, 3]], np.float32)


@pytest.fixture
def graph():
    return router.capture(lambda image: ops.relu(image + 1) * 2, X)


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(
    ("wrong", "described"),
    [
        (np.ones((2, 3), np.float32), "f32[2,3]"),
        (np.ones((1, 1), np.float32), "f32[1,1]"),
        (np.ones(3, np.float32), "f32[3]"),
        (np.ones((1, 3), np.float64), "f64[1,3]"),
        (np.ones((1, 3), np.int32), "i32[1,3]"),
    ],
)
def test_another_shape_or_dtype_is_refused(client, graph, wrong, described, as_tensor):
    with pytest.raises(router.CaptureError) as caught:
        client.run(graph, client.tensor(wrong) if as_tensor else wrong)
    assert all(part in str(caught.value) for part in ("image", "f32[1,3]", described))


def test_an_inlined_graph_checks_its_inputs_too(client, graph):
    with pytest.raises(router.CaptureError, match="image"):
        router.capture(lambda x: client.run(graph, x), ir.Spec((2, 3), "f32"))


@pytest.mark.parametrize(
    ("args", "kwargs", "named"),
    [((), {}, "image"), ((X, X), {}, "image"), ((X,), {"image": X}, "image"), ((X,), {"mask": X}, "mask")],
    ids=["missing", "too many", "twice", "unknown"],
)
def test_each_input_is_given_exactly_once(client, graph, args, kwargs, named):
    with pytest.raises(router.CaptureError, match=named):
        client.run(graph, *args, **kwargs)


def test_an_input_of_another_client_is_refused(client, graph):
    with Client() as other, pytest.raises(ir.OpstreamError, match=r"\.to"):
        client.run(graph, other.tensor(X))


@pytest.mark.parametrize("read", [lambda x: x.numpy(), lambda x: x.item(), np.asarray, np.from_dlpack, bool, float])
def test_reading_a_value_during_capture_raises(read):
    with pytest.raises(router.CaptureError, match="captur"):
        router.capture(lambda x: x if read(x.sum()) else -x, X)


@pytest.mark.parametrize(
    "use",
    [
        lambda escaped, client, graph: escaped.numpy(),
        lambda escaped, client, graph: escaped + 1,
        lambda escaped, client, graph: client.tensor(X) + escaped,
        lambda escaped, client, graph: client.run(graph, escaped),
        lambda escaped, client, graph: router.capture(lambda x: x + escaped, X),
        lambda escaped, client, graph: router.capture(lambda x: escaped, X),
    ],
    ids=["read", "op", "operand", "input", "closed over", "returned"],
)
def test_an_escaped_tensor_says_where_it_was_made(client, graph, use):
    kept = []

    def leak(x):
        kept.append(x * 2)
        return x

    router.capture(leak, X)
    with pytest.raises(router.CaptureError, match=rf"test_traps\.py:{leak.__code__.co_firstlineno + 1}\b"):
        use(kept[0], client, graph)


def test_a_replay_never_overwrites_an_earlier_result(client, graph):
    tensors, arrays = [], []
    for step in range(4):
        tensors.append(client.run(graph, X + step))
        arrays.append(tensors[-1].numpy())
    expected = [np.maximum(X + step + 1, 0) * 2 for step in range(4)]
    assert_array_equal(arrays, expected)
    assert_array_equal([tensor.numpy() for tensor in tensors], expected)


def test_the_example_is_not_frozen_into_the_graph(client):
    example = client.tensor(X)
    graph = router.capture(lambda x: x + example, example)
    assert_array_equal(client.run(graph, X * 10).numpy(), X * 11)


def test_a_new_graph_never_gets_the_plan_of_a_dropped_one(client):
    for step in range(100):
        graph = router.capture(lambda x: x + step, X)  # noqa: B023
        assert_array_equal(client.run(graph, X).numpy(), X + step)
        del graph
