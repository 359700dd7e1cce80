"""Replaying graphs with state."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import ir
import router
from router import CaptureError, Client, ops
from router.errors import ClosedError
from runners import ExecutionError
from tests.states import history, with_state

ROW = np.array([1, 2, 3], np.float32)


@pytest.fixture(params=["numpy", "numba", "torch", "onnxruntime", "routed", "server"])
def anywhere(request):
    routes = {"dynamic_update_slice": "torch", "sum": "onnxruntime"} if request.param == "routed" else None
    runner = request.getfixturevalue("server").address if request.param == "server" else request.param
    with Client("numpy" if routes else runner, routes) as client:
        yield client


def test_each_call_gets_the_state_of_the_last(anywhere):
    step = router.stateful(history(), anywhere)
    for _ in range(2):
        assert [step(ROW * scale).tolist() for scale in (1, 10, 100)] == [[1, 2, 3], [11, 22, 33], [111, 222, 333]]
        assert step.state["count"].item() == 3
        assert step.state["rows"].client is anywhere
        step.reset()


def test_tensors_taken_from_the_state_never_change(anywhere):
    step = router.stateful(history(), anywhere)
    taken = []
    for _ in range(4):
        step(ROW).numpy()
        taken.append(step.state["rows"])
    assert [rows.numpy()[:, 0].tolist() for rows in taken] == np.tri(4).tolist()


def test_two_functions_of_one_graph_each_have_their_own_state(client):
    graph = history()
    one, other = router.stateful(graph, client), router.stateful(graph, client)
    assert [step(ROW)[0].item() for step in (one, one, other, one, other)] == [1, 2, 1, 3, 2]
    assert not graph.constants["rows"].numpy().any()


def test_states_may_swap_or_share_a_value(anywhere):
    def rotate(state, x):
        return state["c"], {"a": state["b"], "b": state["a"] + x, "c": state["b"]}

    step = router.stateful(with_state(rotate, {"a": ROW, "b": ROW * 10, "c": ROW * 0}, ROW), anywhere)
    assert [step(ROW)[0].item() for _ in range(6)] == [0, 10, 2, 11, 3, 12]


def test_a_cache_takes_any_number_of_tokens_at_a_time(anywhere, normal):
    def attend(state, x):
        slots = state["seen"] + x.client.arange(x.shape[2])
        keys = ops.scatter(state["keys"], 2, slots[:, None].expand(x[:, :2].shape), x[:, :2])
        repeated = keys[:, :, None].expand((1, 2, 2, 256, 16)).reshape((1, 4, 256, 16))
        out = ops.attention(x, repeated, repeated, mask=x.client.arange(256) > slots[:, None])
        return out, {"keys": keys, "seen": state["seen"] + x.shape[2]}

    start = {"keys": np.zeros((1, 2, 256, 16), np.float32), "seen": np.array(0)}
    graph = with_state(attend, start, ir.Spec((1, 4, ir.Dim("length", max=100), 16)))
    step, x = router.stateful(ir.loads(ir.dumps(graph)), anywhere), normal(1, 4, 120, 16)
    parts = [step(part).numpy() for part in np.split(x, [100, 101, 102, 105], 2)]
    query, keys = torch.tensor(x), torch.tensor(x[:, :2])
    expected = functional.scaled_dot_product_attention(query, keys, keys, is_causal=True, enable_gqa=True)
    np.testing.assert_allclose(np.concatenate(parts, 2), expected, atol=1e-5)
    with pytest.raises(CaptureError, match="length=120"):
        step(x)
    assert step.state["seen"].item() == 120


def test_a_refused_call_leaves_the_state_as_it_was(client):
    step = router.stateful(history(), client)
    step(ROW)
    with pytest.raises(CaptureError, match=r"must be f32\[3\]"):
        step(ROW[:2])
    with pytest.raises(CaptureError, match="there is no input 'count'"):
        step(ROW, count=0)
    assert step(ROW).tolist() == [2, 4, 6]


def test_a_failed_state_stays_failed_until_a_reset(anywhere):
    step = router.stateful(history(slots=2), anywhere)
    step(ROW), step(ROW)
    for value in (step(ROW), step(ROW), step.state["rows"]):
        with pytest.raises(ExecutionError, match=r"dynamic_update_slice.*out of range"):
            value.numpy()
    step.reset()
    assert step(ROW).tolist() == [1, 2, 3]


def test_a_graph_without_state_is_simply_replayed(dense):
    step = router.stateful(dense.graph)
    np.testing.assert_array_equal(step(dense.x), dense.expected)
    assert step.state == {}


def test_what_would_lose_the_state_refuses_it(client):
    graph = history()
    step = router.stateful(graph, client)
    for call in (
        lambda: client.run(graph, ROW),
        lambda: router.map(graph, [ROW]),
        lambda: router.capture(lambda x: client.run(graph, x), ROW),
    ):
        with pytest.raises(CaptureError, match=r"state \('rows', 'count'\); use router.stateful"):
            call()
    with pytest.raises(CaptureError, match="cannot be used inside capture, jit or grad"):
        router.jit(lambda x: step(x))(ROW)
    assert step.state["count"].item() == 0


def test_bad_arguments_are_named(client):
    with pytest.raises(TypeError, match="stateful takes a Graph"):
        router.stateful(lambda x: x)
    with pytest.raises(TypeError, match="client is a Client"):
        router.stateful(history(), "numba")
    step = router.stateful(history(), client)
    client.close()
    with pytest.raises(ClosedError):
        step(ROW)
