"""The pipeline, as a runner or an importer asks for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ir
import router
import runners
from ir.passes.pipeline import PASSES
from router import Client, ops


def optimized(graph, passes):
    """The names of the ops that are left, and the constants."""
    runner = runners.NumpyRunner()
    runner.graph_passes = passes
    constants = {constant.ir.id: constant.numpy() for constant in graph.constants.values()}
    inputs = {name: constant.ir for name, constant in graph.constants.items()} | graph.inputs
    result = runner.optimize_graph(ir.Graph(graph.ops, inputs, graph.outputs), constants)
    ir.verify(result)
    assert {tensor.id for tensor in list(result.inputs.values())[: len(constants)]} == constants.keys()
    return [op.name for op in result.ops], list(constants.values())


@pytest.mark.parametrize(
    ("source", "target", "side", "folds"),
    [("i8", "f32", 256, False), ("f16", "f32", 256, False), ("f32", "f16", 256, True), ("i8", "f32", 128, True)],
)
def test_folding_goes_by_bytes(source, target, side, folds):
    weight = np.ones((side, side), ir.DType.of(source).numpy)
    graph = router.capture(lambda x: x @ ops.cast(x.client.tensor(weight), target), ir.Spec((1, side), target))
    names, (constant,) = optimized(graph, ["fold_constants"])
    assert names == ["cast", "matmul"][folds:]
    assert ir.DType.of(constant.dtype) is ir.DType.of(target if folds else source)


def test_only_the_passes_that_are_named_run_and_in_the_pipelines_order():
    weight, bias = np.eye(3, dtype=np.float32), np.ones(3, np.float32)
    graph = router.capture(lambda x: ops.linear(ops.exp(x) + ops.exp(x), weight) + bias, ir.Spec((2, 3)))
    assert optimized(graph, [])[0] == ["exp", "exp", "add", "linear", "add"]
    assert optimized(graph, ["merge_biases"])[0] == ["exp", "exp", "add", "linear"]
    assert optimized(graph, ["merge_biases", "eliminate_common_subexpressions"])[0] == ["exp", "add", "linear"]


@pytest.mark.parametrize("passes", [[], list(PASSES), *([name] for name in PASSES)], ids=",".join)
@pytest.mark.parametrize("kind", ["NumpyRunner", "NumbaRunner", "TorchRunner"])
def test_any_choice_of_passes_gives_the_same_results(normal, kind, passes):
    x, weight, ones = normal(2, 8, 16, 16), normal(8, 8, 1, 1), np.ones(8, np.float32)

    def model(x):
        y = ops.relu(ops.batch_norm(ops.conv2d(x, x.client.tensor(weight) * 2), ones, ones, ones, ones, epsilon=3))
        return y + y.reshape(y.shape), y + y, y.reshape(y.shape), ops.exp(y * 0) + ops.exp(y * 0)

    runner = getattr(runners, kind)()
    runner.graph_passes = passes
    y = np.maximum((np.einsum("oc,nchw->nohw", 2 * weight[:, :, 0, 0], x) - 1) / 2 + 1, 0)
    for found, expected in zip(Client(runner).run(router.capture(model, x), x), (2 * y, 2 * y, y, 2), strict=True):
        assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("passes", [["fold_constant"], "lower"])
def test_an_unknown_pass_is_named_with_those_that_exist(passes):
    runner = runners.NumpyRunner()
    runner.graph_passes = passes
    with pytest.raises(runners.ExecutionError, match=r"names from .*fold_constants.*; not .*(fold_constant|lower)'"):
        Client(runner).run(router.capture(lambda x: -x, 1.0), 1.0).item()
