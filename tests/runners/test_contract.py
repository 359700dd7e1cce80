"""What a runner from outside can rely on: kernels' traits, `bind_op` and plans."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
import runners
from router import Client, ops

X = np.array([-1, 2, -3], np.float32)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_kernel_gets_out_only_if_it_says_so_and_only_memory_that_nothing_else_needs(in_place):
    offered = []

    class Mine(runners.NumpyRunner): ...

    @Mine.kernel(ir.NegOpIr, in_place=in_place)
    def negate(op, x, out=None):
        offered.append(out is not None)
        return np.negative(x, out=out)

    def model(x):
        first = -x  # Of an input.
        second = -first  # Of an output.
        viewed = second * 2
        view = viewed.reshape(3, 1)
        return first, ops.neg(-second), -viewed, view

    with Client(Mine()) as client:
        x = client.tensor(X)
        results = client.run(router.capture(model, x), x)
        for found, expected in zip((*results, x), (-X, X, -2 * X, 2 * X[:, None], X), strict=True):
            assert_array_equal(found, expected)
    assert offered == [False, False, in_place, in_place, False]


def test_bind_sees_live_ops_and_replayed_ones():
    seen = []

    class Watching(runners.NumpyRunner):
        def bind_op(self, op):
            call = super().bind_op(op)
            return lambda *values, **options: seen.append(op.name) or call(*values, **options)

    with Client(Watching()) as client:
        assert_allclose(ops.exp(client.tensor(X)), np.exp(X))
        assert_array_equal(client.run(router.capture(lambda x: ops.relu(-x), X), X), [1, 0, 3])
    assert seen == ["exp", "neg", "relu"]


def planning(run):
    """A runner whose plan for a graph of one input and one output calls `run(values, input id, output id)`."""

    class Whole(runners.Plan):
        op_count = 1

        def __init__(self, graph):
            self.ids = [tensor.id for tensor in (*graph.inputs.values(), *graph.outputs.values())]

        def run(self, values, failures):
            run(values, *self.ids)

    class Planning(runners.NumpyRunner):
        def prepare(self, graph, constants):
            return Whole(self.optimize_graph(graph, constants))

    return Planning()


def test_a_plan_that_ignores_failures_still_passes_on_their_cause():
    graph = router.capture(lambda x: -x, np.array([1]))
    with Client(planning(lambda values, x, out: values.update({out: -values[x]}))) as client:
        assert client.run(graph, np.array([2])).item() == -2
        with pytest.raises(runners.ExecutionError, match=r"floor_div.*divided by zero"):
            client.run(graph, client.tensor([1]) // client.tensor([0])).item()


def test_a_plan_that_leaves_out_an_output():
    with (
        Client(planning(lambda *_: None)) as client,
        pytest.raises(runners.ExecutionError, match="Planning gave no value"),
    ):
        client.run(router.capture(lambda x: -x, X), X).numpy()


def test_a_bad_spec_raises_the_public_error():
    with pytest.raises(runners.BadRunnerError, match="not a runner"):
        Client("nunpy")
