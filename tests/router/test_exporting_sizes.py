"""Graphs with named sizes or state, exported once and run in ONNX Runtime at other sizes, against live ops."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest

import ir
import router
from ir import Dim, Spec
from router import ops
from runners.testing.table import ROWS
from tests.named_sizes import NamedCase
from tests.router.test_exporting import NOT_IN_ONNX
from tests.router.test_named_sizes import STEPS
from tests.states import history
from tests.table import cases_of

N, M = Dim("n", 0), Dim("m", 0)


def session_of(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check(client, graph, function, all_inputs, tolerance=1e-4):
    """At each of the inputs that the live ops take. Gives their number."""
    session, compared = session_of(router.to_onnx(graph)), 0
    for arrays in all_inputs:
        try:
            live = [tensor.numpy() for tensor in function(*map(client.tensor, arrays))]
        except ir.OpstreamError:
            continue
        compared += 1
        for found, expected in zip(session.run(None, dict(zip(graph.inputs, arrays, strict=True))), live, strict=True):
            context = f"at {[array.shape for array in arrays]}:\n{graph}"
            np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=context, strict=True)
    return compared


def named_cases(name, count):
    """Each with sizes that have no limit, and with small ones, for which other nodes are chosen."""
    cases = [case for case in cases_of(name, "sample") if case.inputs and not case.error]
    cases = [case for case in cases if all(array.size < 3000 and np.isfinite(array).all() for array in case.inputs)]
    if name == "split":  # Otherwise the sizes would decide the number of outputs.
        cases = [case for case in cases if not isinstance(case.arguments["sizes"], int)]
    for case in cases[:: -(-len(cases) // count)]:
        yield NamedCase(case)
        yield NamedCase(case, bounded=True)


@pytest.mark.recent_reference
@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", sorted(ROWS.keys() - NOT_IN_ONNX - {"full", "arange", "squeeze"}))
def test_each_op_is_right_at_other_sizes_and_imports_again(client, name, count):
    for named in named_cases(name, count):
        graph = named.graph()
        assert check(client, graph, named.call, map(named.inputs, named.other_sizes()))
        if name != "pow" or named.case.op.out.dtype.is_float:  # That of integers has bitwise nodes.
            model, arrays = router.to_onnx(graph), named.case.inputs
            is_loop = any(node.op_type == "Loop" for node in model.graph.node)  # It imports only at given sizes.
            back = router.from_onnx(model, named.sizes if is_loop else None)
            assert is_loop or back.dims == graph.dims
            result = client.run(back, *arrays)
            results = result.values() if isinstance(result, dict) else [result]
            for found, expected in zip(results, client.run(graph, *arrays), strict=True):
                np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-4, 1e-4, strict=True)


def of_sizes(x):
    n, m = x.shape
    make = x.client
    sizes = [(n - m) // 3, (n - m) % (m + 1), -n * m + 2, x[2:5].shape[0]]
    return [
        *(make.full((2,), size, dtype) for size in sizes for dtype in ("i64", "f32")),
        make.arange(n, m, 2),
        make.arange(m, -n, -3, "f32"),
        make.zeros((n, 0)),
        x[None].squeeze(0) ** m / (n + 1),
        ops.clamp(x, -n, m),
        ops.pad(x, [(m, 0), (0, n)], value=n),
        ops.cast(x, "i64") ** 2 * n,
    ]


def test_sizes_as_options_and_operands(client):
    shapes = [(0, 0), (0, 4), (1, 1), (7, 2), (3, 8)]
    inputs = [[np.random.default_rng(0).uniform(1, 5, shape).astype(np.float32)] for shape in shapes]
    assert check(client, router.capture(of_sizes, Spec((N, M))), of_sizes, inputs) == len(shapes)


@pytest.mark.recent_reference
@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(12, 150))])
def test_a_random_graph_and_its_gradients(client, seed):
    steps, numbers = random.Random(seed).choices(STEPS, k=4), np.random.default_rng(seed)

    def loss(x, y):
        for step in steps:
            x = step(x, y)
        return ops.sin(x).sum()

    function = router.grad(loss, (0, 1))
    shapes = [(0, 2), (3, 0), (1, 1), (1, 6), (4, 4), (5, 7), (12, 12)]
    inputs = [[numbers.standard_normal(shape, np.float32) for shape in (first, 1)] for first in shapes]
    assert check(client, router.capture(function, Spec((N, M)), Spec(1)), function, inputs, 1e-3)


def test_names_ranges_and_expressions_come_back(client):
    short = Dim("short", 0, 9)
    graph = router.capture(
        lambda x, y: ops.concat([x, y.sum(0)]) * x.shape[0], Spec(2 * short + 1), Spec(("rows", short + Dim("more")))
    )
    model = router.to_onnx(graph)
    declared = [[dim.dim_param for dim in port.type.tensor_type.shape.dim] for port in model.graph.input]
    assert declared == [["2*short + 1"], ["rows", "more + short"]]
    back = router.from_onnx(model)
    assert [tensor.shape for tensor in back.inputs.values()] == [tensor.shape for tensor in graph.inputs.values()]
    x, y = np.float32([1, 2, 3]), np.ones((4, 2), np.float32)
    assert session_of(model).run(None, {"x": x, "y": y})[0].tolist() == [3, 6, 9, 12, 12]
    assert client.run(back, x, y).tolist() == [3, 6, 9, 12, 12]
    assert router.from_onnx(model, {"short": 2}).inputs["x"].shape == (5,)
    with pytest.raises(ir.InvalidOpError, match=r"'short' cannot be 10: .* short \(0 to 9\)"):
        router.from_onnx(model, {"short": 10})


@pytest.mark.parametrize("value", ["", "zz", "01", "9101", "91929090", "919291920102"])
def test_a_damaged_note_on_a_size(value):
    model = router.to_onnx(router.capture(ops.relu, Spec(N)))
    model.metadata_props[0].value = value
    with pytest.raises(ir.FormatError, match="metadata on named sizes"):
        router.from_onnx(model)


def test_a_size_that_onnx_takes_only_as_an_attribute_is_refused():
    graph = router.capture(lambda x: ops.max_pool1d(x, x.shape[2]), Spec((1, 2, "length")))
    with pytest.raises(ir.UnsupportedOpError, match=r"max_pool1d only with a number for length.*test_exporting_sizes"):
        router.to_onnx(graph)
    session_of(router.to_onnx(graph.with_sizes(length=5)))


def test_state_goes_in_and_comes_out():
    graph = history()
    session = session_of(model := router.to_onnx(graph))
    assert [port.name for port in model.graph.output][1:] == ["rows.next", "count.next"]
    assert not graph.state.keys() & {tensor.name for tensor in model.graph.initializer}
    state, (name,) = {name: graph.constants[name].numpy() for name in graph.state}, graph.inputs
    for total in (1, 2, 3):
        result, state["rows"], state["count"] = session.run(None, {name: np.ones(3, np.float32), **state})
        assert result.tolist() == [total] * 3
