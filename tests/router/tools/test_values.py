import tracemalloc

import attrs
import numpy as np
import pytest

import ir
import router
import runners
from ir.graph_data import Constant, StoredValue
from router import ops
from router.tools.values import each_value


def with_a_stored_relu(dense):
    """The stored value is not what the op computes, so a test can tell which was used."""
    graph, relu = dense.graph, dense.graph.ops[1].outputs[0]
    stored = {relu.id: StoredValue(relu, np.full(relu.shape, 7, np.float32))}
    return attrs.evolve(graph, defaults={"x": Constant(graph.inputs["x"], dense.x)}, stored=stored)


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({}, ["%1", "%2", "%3"]),
        ({"ops": [2, 0]}, ["%1", "%3"]),
        ({"ops": -1}, ["%3"]),
        ({"ops": slice(1, None)}, ["%2", "%3"]),
        ({"scope": "body"}, ["%1", "%2"]),
        ({"scope": "b*", "ops": range(1, 3)}, ["%2"]),
    ],
)
def test_values_go_by_their_printed_names(dense, choice, names):
    linear = dense.x @ dense.weight + dense.bias
    wanted = {"%1": linear, "%2": np.maximum(linear, 0), "%3": dense.expected}
    found = router.values(dense.graph, {"x": dense.x}, **choice)
    assert list(found) == names
    for name in names:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-6)


def test_a_stored_value_is_used_and_what_precedes_it_does_not_run(dense):
    class NoLinear(runners.NumpyRunner): ...

    @NoLinear.kernel(ir.LinearOpIr)
    def linear(op, *arrays):
        raise AssertionError

    found = router.values(with_a_stored_relu(dense), ops=[1, 2], runner=NoLinear())
    assert (set(found["%2"].flat), set(found["%3"].flat)) == ({7}, {14})


def test_stored_values_hold_only_for_the_graphs_own_inputs(dense):
    graph = with_a_stored_relu(dense)
    assert set(router.values(graph, {"x": dense.x.copy()})["%3"].flat) == {14}
    wanted = np.maximum(-dense.x @ dense.weight + dense.bias, 0) * 2
    np.testing.assert_allclose(router.values(graph, {"x": -dense.x})["%3"], wanted, rtol=1e-6)


def layers(x):
    for number in range(40):
        with router.scope("encoder"), router.scope("layer"), router.scope(str(number)):
            x = ops.tanh(x)
    return x


def test_a_scope_may_be_spelled_with_dots():
    assert list(router.values(router.capture(layers, ir.Spec(1)), scope="encoder.layer.1")) == ["%2"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"scope": "encoder.layers.12"}, "did you mean 'encoder/layer/12'"),
        ({"scope": "layer.3"}, "did you mean 'encoder/layer/3'?"),
        ({"scope": "zzz"}, "the outermost scopes are 'encoder'"),
        ({"ops": [40]}, "there is no op #40"),
        ({"ops": ["%4"]}, "positions in graph.ops"),
        ({"ops": [0], "scope": "*/1"}, "none of the 40 ops matches"),
    ],
)
def test_a_choice_of_nothing_is_explained(choice, message):
    with pytest.raises(ir.InvalidOpError) as error:
        router.values(router.capture(layers, ir.Spec(1)), **choice)
    assert message in str(error.value)


def test_memory_follows_the_live_tensors():
    x = np.ones(1 << 18, np.float32)
    graph = router.capture(layers, x)
    tracemalloc.start()
    try:
        assert [value.position for value in each_value(graph, {"x": x})] == list(range(40))
        assert tracemalloc.get_traced_memory()[1] < 8 * x.nbytes
    finally:
        tracemalloc.stop()


def test_the_values_that_are_kept_count_against_a_files_limit():
    graph = ir.loads(ir.dumps(router.capture(layers, ir.Spec(1 << 18))), max_memory="20M")
    assert len(router.values(graph, ops=[39])) == 1
    with pytest.raises(runners.ExecutionError, match="past the limit"):
        router.values(graph)
