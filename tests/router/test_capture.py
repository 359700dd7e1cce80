"""Capturing a function, and replaying it."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from router import Client, ops

SPEC = ir.Spec((2,), "f64")
X = np.array([1.0, -2.0])


@pytest.mark.parametrize("example", [lambda _: X, lambda _: SPEC, lambda client: client.tensor(X)])
def test_capture_calls_once_and_computes_nothing(client, example):
    calls = []

    def program(image):
        calls.append(image.shape)
        return ops.relu(image + X)

    graph = router.capture(program, example(client))
    assert [op.name for op in graph.ops] == ["add", "relu"]
    assert {name: str(tensor) for name, tensor in graph.inputs.items()} == {"image": "f64[2]"}
    assert client.stats().ops_executed == 0
    assert client.run(graph, X * 2).numpy().tolist() == [3, 0]
    assert calls == [(2,)]


def test_inputs_go_by_position_or_by_name(client):
    graph = router.capture(lambda a, b: a - b, SPEC, SPEC)
    a, b = X * 3, client.tensor(X)
    for y in (client.run(graph, a, b), client.run(graph, a, b=b), client.run(graph, b=b, a=a)):
        assert_array_equal(y.numpy(), X * 2)


def test_an_input_may_have_the_name_of_a_parameter_of_run(client):
    graph = router.capture(lambda graph, self: graph - self, SPEC, SPEC)
    assert_array_equal(client.run(graph, graph=X * 3, self=X).numpy(), X * 2)


def test_a_replay_is_lazy_and_takes_unread_tensors(client):
    graph = router.capture(lambda x: x * 2, SPEC)
    y = client.run(graph, client.run(graph, client.tensor(X) + 1)) + 1
    assert client.stats().ops_executed == 0
    assert y.numpy().tolist() == [9, -3]


def test_nested_inputs_and_outputs_keep_their_structure_through_a_file(client):
    def program(params, x):
        return {"sum": x + params["w"], "rest": (x * params["layers"][0], [x - params["layers"][1]])}

    graph = ir.loads(ir.dumps(router.capture(program, {"w": SPEC, "layers": [SPEC, SPEC]}, SPEC)))
    assert list(graph.inputs) == ["params.w", "params.layers.0", "params.layers.1", "x"]
    assert list(graph.outputs) == ["sum", "rest.0", "rest.1.0"]
    nested = client.run(graph, {"layers": [X * 3, X * 4], "w": X * 2}, X)
    flat = client.run(graph, x=X, **{"params.w": X * 2, "params.layers.0": X * 3, "params.layers.1": X * 4})
    for out in (nested, flat):
        assert (type(out["rest"]), type(out["rest"][1])) == (tuple, list)
        assert_array_equal([out["sum"], out["rest"][0], out["rest"][1][0]], [X * 3, X * X * 3, X * -3])


def test_outputs_whose_paths_collide_stay_apart(client):
    graph = ir.loads(ir.dumps(router.capture(lambda x: {"a.b": x + 1, "a": {"b": x + 2}}, SPEC)))
    out = client.run(graph, X)
    assert_array_equal([out["a.b"], out["a"]["b"]], [X + 1, X + 2])


def test_an_output_may_be_an_input_a_constant_or_another_output(client):
    weight = client.tensor(X * 5)

    def program(x, unused):
        y = x + 1
        return x, weight, y, y

    graph = ir.loads(ir.dumps(router.capture(program, SPEC, SPEC)))
    assert list(graph.outputs) == ["output.0", "output.1", "output.2", "output.3"]
    outputs = list(client.run(graph, X, X))
    for expected in (X, X * 5, X + 1, X + 1):
        assert_array_equal(outputs.pop(0).numpy(), expected)
        client.sync()


def test_one_example_given_twice_makes_two_inputs(client):
    x = client.tensor(X)
    assert_array_equal(client.run(router.capture(lambda a, b: a - b, x, x), X * 3, X).numpy(), X * 2)


def test_a_closed_over_array_is_copied_once(client):
    weight = X.copy()
    graph = router.capture(lambda x: x * weight + weight, SPEC)
    weight[:] = 0
    assert len(graph.constants) == 1
    assert_array_equal(client.run(graph, X).numpy(), X * X + X)


def test_temporary_arrays_are_not_mistaken_for_each_other(client):
    def program(x):
        for step in range(20):
            x = x + np.full(2, float(step))
        return x

    assert_array_equal(client.run(router.capture(program, SPEC), X).numpy(), X + 190)


def test_an_array_changed_during_capture_counts_as_it_was_at_each_use(client):
    def program(x):
        scratch = np.ones(2)
        x = x + scratch
        scratch[:] = 10
        return x + scratch

    assert_array_equal(client.run(router.capture(program, SPEC), X).numpy(), X + 11)


def test_closed_over_tensors_keep_their_names_and_are_shared(client):
    weights = client.tensors({"fc.weight": np.ones(1000)})
    graphs = [router.capture(lambda x: ops.sum(x * weights["fc.weight"]), ir.Spec((), "f64")) for _ in range(2)]
    weights.clear()
    assert [list(graph.constants) for graph in graphs] == [["fc.weight"]] * 2
    assert [client.run(graph, np.array(2.0)).item() for graph in graphs] == [2000, 2000]
    assert 8000 <= client.stats().live_bytes < 16_000
    with Client() as other:
        assert other.run(graphs[0], np.array(3.0)).item() == 3000


def test_tensors_of_one_name_stay_apart(client):
    a, b = client.tensor(X, name="x"), client.tensor(X * 10, name="x")
    graph = ir.loads(ir.dumps(router.capture(lambda x: x + a - b, SPEC)))
    assert_array_equal(client.run(graph, X * 100).numpy(), X * 91)


def test_an_op_on_closed_over_tensors_alone_replays(client):
    weight = client.tensor(X)
    graph = ir.loads(ir.dumps(router.capture(lambda x: x + weight * 2, SPEC)))
    assert_array_equal(client.run(graph, X).numpy(), X * 3)


def test_a_run_inside_a_capture_is_inlined(client):
    inner = router.capture(lambda x: ops.relu(x + X), SPEC)
    outer = router.capture(lambda x: client.run(inner, -client.run(inner, x)), SPEC)
    assert [op.name for op in outer.ops] == ["add", "relu", "neg", "add", "relu"]
    assert len(outer.constants) == 1
    assert outer.ops[0].origin.line == inner.ops[0].origin.line
    assert client.run(ir.loads(ir.dumps(outer)), np.array([-0.75, 9.0])).numpy().tolist() == [0.75, 0]


def test_a_failed_capture_leaves_the_client_live(client):
    with pytest.raises(ZeroDivisionError):
        router.capture(lambda x: x + 1 / 0, client.tensor(X))
    assert_array_equal((client.tensor(X) + 1).numpy(), X + 1)


def test_what_inherits_the_context_of_a_capture_is_not_captured(client):
    """A thread does on free-threaded Python, and an asyncio task on any."""
    contexts, seen = [], []

    def live():
        return (client.ones((2,)) + 1).tolist()

    def captured(x):
        contexts.append(contextvars.copy_context())
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(contexts[0].run, live).result())
        return -x

    assert [op.name for op in router.capture(captured, 1.0).ops] == ["neg"]
    assert [*seen, contexts[0].run(live)] == [[2, 2], [2, 2]]
