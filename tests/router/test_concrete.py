"""The tools, on graphs with named sizes and on graphs with state."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
import runners
from router import CaptureError, Client, ops

X = np.array([[1, 2], [3, 4], [5, 6]], np.float32)

TOOLS = {
    "values": router.values,
    "extract": router.extract,
    "profile": router.profile,
    "first_non_finite": router.first_non_finite,
    "compare": lambda graph, inputs: router.compare(graph, inputs, ("numpy", "numpy")),
    "compare_streams": lambda graph, inputs: router.compare_streams(graph, graph, inputs),
    "view": lambda graph, inputs: router.view(graph, values=True, inputs=inputs),
}
each_tool = pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)


class WrongSum(runners.NumpyRunner):
    name = "wrong"


@WrongSum.kernel(ir.SumOpIr)
def wrong_sum(op, x):
    return x.sum(op.dim, keepdims=op.keepdim) + 1


@each_tool
def test_a_tool_without_sizes_says_which_to_give_and_how(tool, encoder):
    with pytest.raises(CaptureError, match=r"with_sizes\(batch=8, length=8\).*--shape batch=8 --shape length=8"):
        tool(encoder.graph, None)


@each_tool
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": (2, 17, 3)}, r"length=17, but the graph takes length \(1 to 16\)"),
        ({"x": (2, 5, 3), "mask": (3, 5)}, "'mask' has 3 along axis 0.*'x' has batch=2"),
        ({"x": (2, 5)}, r"'x' must be f32\[batch,length,3\], but has the shape \[2, 5\]"),
        ({"mask": (11, 10)}, r"batch\*length <= 100"),
        ({"y": (2, 5)}, "no input 'y'"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(tool, encoder, shapes, message):
    with pytest.raises(CaptureError, match=message):
        tool(encoder.graph, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})


@each_tool
def test_the_memory_limit_holds_for_each_size(tool, client):
    graph = router.capture(lambda x: (x[:, None] * x).sum(), ir.Spec(("n",)))
    loaded = ir.loads(ir.dumps(graph), max_memory="1M")
    tool(loaded, {"x": np.ones(10, np.float32)})
    with pytest.raises(runners.ExecutionError, match="past the limit"):
        tool(loaded, {"x": np.ones(1000, np.float32)})


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 7)])
def test_values_and_parts_take_the_sizes_of_the_inputs(encoder, batch, length):
    inputs = encoder.inputs(batch, length)
    *_, last = router.values(encoder.graph, inputs).values()
    assert_allclose(last, encoder.expected(**inputs), rtol=1e-6)
    part = router.extract(encoder.graph, inputs, scope="head")
    assert not part.dims
    assert_allclose(part.expected["output"], encoder.expected(**inputs), rtol=1e-6)
    assert router.check(part) == {}


def test_one_input_gives_the_sizes_of_the_random_ones(encoder):
    found = router.profile(encoder.graph, {"mask": [[1.0] * 5] * 4}, repeats=1)
    assert found.ops[0].flops == 2 * 4 * 5 * 3 * 2


def test_inputs_that_tell_only_a_sum_are_not_enough():
    past, length = ir.Dim("past"), ir.Dim("length")
    graph = router.capture(lambda x, mask: x.sum() + mask.sum(), ir.Spec((length,)), ir.Spec((past + length,)))
    inputs = {"mask": np.ones(5, np.float32)}
    with pytest.raises(CaptureError, match="no input gives length, past"):
        router.values(graph, inputs)
    assert router.values(graph.with_sizes(past=3), inputs, ops=1)["%2"] == 5


def test_compare_finds_a_faulty_kernel(encoder):
    report = router.compare(encoder.graph, encoder.inputs(2, 5), ("numpy", WrongSum()))
    assert report.first.op.name == "sum"
    assert report.reproducer.ops[0].out.shape == (2, 2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_stream_takes_its_sizes_from_the_one_that_it_is_compared_with(encoder, order):
    fixed = encoder.captured(4, 6)
    assert router.compare_streams(*[encoder.graph, fixed][::order]).ok
    encoder.weight = encoder.weight + 1
    report = router.compare_streams(*[encoder.captured("rows"), fixed][::order])
    assert report.first.scope == "body"


def test_explain_needs_numbers(encoder):
    with Client(routes={"relu": runners.NumpyRunner()}) as client:
        with pytest.raises(CaptureError, match="with_sizes"):
            client.explain(encoder.graph)
        assert client.explain(encoder.graph.with_sizes(batch=2, length=5)).bytes_moved == 2 * (2 * 5 * 2 * 4)


def test_map_takes_batches_of_different_sizes(encoder):
    batches = [encoder.inputs(batch, length) for batch, length in [(1, 1), (4, 16), (3, 2), (1, 1)]]
    results = router.map(encoder.graph, [*batches, encoder.inputs(1, 17)])
    for batch in batches:
        assert_allclose(next(results), encoder.expected(**batch), rtol=1e-6)
    with pytest.raises(CaptureError, match=r"batch 4: .*length=17"):
        next(results)


def test_a_tool_shows_the_first_call_or_the_one_on_a_given_state(running_total, client):
    graph = running_total()
    assert [value.tolist() for value in router.values(graph, {"x": X}, ops=[0, 2]).values()] == [
        [[11, 22], [13, 24], [15, 26]],
        [19, 32],
    ]
    step = router.stateful(graph, client)
    step(X)
    assert_array_equal(router.values(graph, {"x": X, **step.state}, ops=2)["%3"], [28, 44])


@each_tool
def test_each_tool_takes_the_state_among_the_inputs(tool, running_total):
    with pytest.raises(CaptureError, match=r"'total' must be f32\[2\]"):
        tool(running_total(), {"x": X, "total": X})


def test_the_ops_that_only_the_next_state_needs_are_not_dead(running_total, client):
    graph = running_total(3)
    assert not any("no output needs it" in row.reason for row in client.explain(graph))
    assert router.compare(graph, None, ("numpy", "numpy")).drift.keys() == {"y", "next.total"}
    assert router.compare(graph, None, ("numpy", WrongSum())).first.op.name == "sum"
    assert router.extract(graph, {"x": X}, ops=[1, 2]).expected["output"].numpy().tolist() == [19, 32]


def test_streams_that_differ_only_in_their_state_differ(running_total):
    graph = running_total()
    assert router.compare_streams(graph, running_total(), {"x": X}).ok
    assert not router.compare_streams(graph, running_total(start=(10, 21)), {"x": X}).ok
    *ops_before, add = graph.ops
    subtracting = attrs.evolve(graph, ops=[*ops_before, ir.SubOpIr.create(add.lhs, add.rhs, lambda: add.out.id)])
    assert not router.compare_streams(graph, subtracting, {"x": X}).ok


def test_a_nan_in_the_next_state_is_found(running_total):
    found = router.first_non_finite(running_total(), {"x": np.full((2, 2), 3e38, np.float32)})
    assert found.op.name == "sum"


def test_costs_without_an_expression_do_not_stop_a_summary():
    graph = router.capture(lambda x: ops.rfft(x), ir.Spec(("n",)))
    assert "varies" in router.view(graph)
