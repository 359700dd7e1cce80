"""Recurrent layers over a named number of steps."""

import numpy as np
import pytest

import ir
import router
from ir import Dim, Spec
from router import Client, ops
from tests.router.test_exporting_sizes import check


def layer_of(normal, cell, gates, **options):
    weights = normal(3, 2 * gates), normal(2, 2 * gates), normal(2 * gates)
    return lambda x, hidden, lengths: ops.recurrent(x, *weights, hidden=hidden, lengths=lengths, cell=cell, **options)


def graph_of(layer, least=1):
    steps, batch = Dim("steps", least), Dim("batch", least)
    return router.capture(layer, Spec((steps, batch, 3)), Spec((batch, 2)), Spec(batch, "i64"))


def inputs_of(normal, steps, batch):
    return normal(steps, batch, 3), normal(batch, 2), np.resize([steps + 1, 2, 0], batch)


@pytest.mark.parametrize(("cell", "gates"), [("rnn", 1), ("gru", 3), ("lstm", 4)])
def test_an_export_has_onnxs_own_node_and_imports_again(client, normal, cell, gates):
    layer = layer_of(normal, cell, gates, reverse=True)
    graph, inputs = graph_of(layer), [inputs_of(normal, *sizes) for sizes in ((1, 1), (6, 3))]
    assert check(client, graph, layer, inputs) == len(inputs)
    model = router.to_onnx(graph)
    assert cell.upper() in {node.op_type for node in model.graph.node}
    back = client.run(router.from_onnx(model), *inputs[1]).values()
    for found, expected in zip(back, client.run(graph, *inputs[1]), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-6, strict=True)


def test_an_export_that_may_be_empty_avoids_the_node_that_ends_the_process(client, normal):
    layer, inputs = layer_of(normal, "gru", 3), [inputs_of(normal, *sizes) for sizes in ((0, 2), (2, 0), (4, 3))]
    assert check(client, graph_of(layer, 0), layer, inputs) == len(inputs)


@pytest.mark.parametrize("runner", ["numba", "torch", "onnxruntime"])
def test_each_runner_takes_any_number_of_steps(client, normal, runner):
    graph = graph_of(layer_of(normal, "lstm", 4))
    with Client(runner, strict=True) as other:
        for arrays in (inputs_of(normal, 2, 1), inputs_of(normal, 5, 3)):
            for found, expected in zip(other.run(graph, *arrays), client.run(graph, *arrays), strict=True):
                np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5, strict=True)


def test_a_gradient_needs_a_number_of_steps(normal):
    layer = layer_of(normal, "rnn", 1)
    with pytest.raises(ir.UnsupportedOpError, match=r"no gradient for recurrent: .* a number for steps"):
        graph_of(router.grad(lambda *inputs: layer(*inputs)[0].sum()))


def test_a_nan_that_infinities_make_survives_onnx_runtime():
    x, weight = np.float32([[[np.inf, np.inf]]]), np.float32([[1] * 4, [-1] * 4])
    with Client("onnxruntime", strict=True) as client:
        assert np.isnan(ops.recurrent(client.tensor(x), weight, weight[:1], cell="lstm")[0].item())


def test_too_many_steps_to_unroll_are_refused_by_their_number(normal):
    layer, arrays = layer_of(normal, "rnn", 1), inputs_of(normal, 70_000, 1)
    with Client("torch", strict=True) as client, pytest.raises(ir.OpstreamError, match="unrolls at most 4096 steps"):
        layer(*map(client.tensor, arrays))[0].numpy()
    with pytest.raises(ir.UnsupportedOpError, match="no gradient for recurrent: its 70000 steps are more"):
        router.capture(router.grad(lambda *inputs: layer(*inputs)[0].sum()), *arrays)


@pytest.mark.parametrize("poisoned", [False, True])
def test_onnx_runtime_loops_over_many_steps_in_f64(client, normal, poisoned):
    x, weight, hidden_weight = (normal(*shape).astype(np.float64) / 2 for shape in ((80, 2, 3), (3, 2), (2, 2)))
    x[40, 0, 0] = np.nan if poisoned else 0
    with Client("onnxruntime", strict=True) as other:
        found, expected = (
            ops.recurrent(one.tensor(x), weight, hidden_weight, cell="rnn", reverse=True, activations=["relu"])[0]
            for one in (other, client)
        )
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-12)
