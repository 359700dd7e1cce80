"""The passes that get pads and views out of the way of the ops that compute."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import ir
import router
from ir.passes.fusion import parts_of
from router import Client, ops
from tests.compiled import replayed

IMAGE = [(0, 0), (0, 0), (1, 2), (0, 3)]


def steps(runner, function, *inputs):
    """The names of the ops in each step that is left."""
    graph = runner.optimize_graph(router.capture(function, *inputs), {})
    return [" ".join(part.name for part in parts_of(op)) for op in graph.ops]


@pytest.mark.parametrize(
    ("padding", "mode", "value", "left"),
    [
        (IMAGE, "constant", 0, []),
        ([(0, 0)] * 4, "edge", 0, ["reshape"]),
        (IMAGE, "constant", 1, ["pad"]),
        (IMAGE, "edge", 0, ["pad"]),
        ([(1, 0), *IMAGE[1:]], "constant", 0, ["pad"]),
        ([(0, 0), (0, 1), *IMAGE[2:]], "constant", 0, ["pad"]),
    ],
)
def test_only_zeros_round_an_image_are_left_to_its_conv(runner, normal, padding, mode, value, left):
    def layer(x, weight):
        return ops.conv2d(ops.pad(x, padding, mode, value), weight, padding=(1, 2))

    x = normal(2, 3, 5, 6).round()
    padded = np.pad(x, padding, mode, **({"constant_values": value} if mode == "constant" else {}))
    weight = normal(4, padded.shape[1], 3, 3).round()
    expected = functional.conv2d(torch.tensor(padded), torch.tensor(weight), padding=(1, 2))
    assert_array_equal(replayed(runner, layer, x, weight), expected)
    assert steps(runner, layer, x, weight) == [*left, "conv2d"]


def test_a_pad_stays_where_a_conv_would_refuse_the_empty_input():
    weight, spec = np.ones((1, 1, 2), np.float32), ir.Spec((1, 1, ir.Dim("length", min=0)))
    graph = router.capture(lambda x: ops.conv1d(ops.pad(x, [(0, 0), (0, 0), (1, 1)]), weight), spec)
    with Client("numba") as client:
        for length, expected in ((2, [1, 2, 1]), (0, [0])):
            assert_array_equal(client.run(graph, np.ones((1, 1, length), np.float32)), [[expected]])


def permuted(y):
    return y.transpose(1, 2, 0) if isinstance(y, np.ndarray) else ops.permute(y, (1, 2, 0))


@pytest.mark.parametrize(
    ("after", "first"),
    [
        (lambda y, other: permuted(y) * 2 - other, "matmul mul sub"),
        (lambda y, other: other.reshape((16, 4)) - y.reshape((16, 4)), "matmul sub"),
        (lambda y, other: permuted(y) > other, "matmul greater"),
        (lambda y, other: permuted(y) - other[0, 0, 0], "matmul sub"),
        (lambda y, other: permuted(y) - other[0], "matmul"),
        (lambda y, other: permuted(y) - y, "matmul"),
        (lambda y, other: (z := permuted(y)) * 2 - z, "matmul"),
    ],
    ids=["permuted", "reshaped", "another dtype", "one number", "broadcast", "result read again", "view read again"],
)
def test_elementwise_ops_are_fused_across_a_view(runner, normal, after, first):
    """All axes have one size, so that a wrong permutation gives wrong values and no error."""

    def layer(x, other):
        return after(x @ x, other)

    inputs = normal(2, 4, 4, 4).round()
    assert_array_equal(replayed(runner, layer, *inputs), layer(*inputs), strict=True)
    assert first in steps(runner, layer, *inputs)


def test_a_view_without_axes_stays_before_an_op_that_needs_it_so():
    graph = router.capture(lambda x, s: ops.quantize(x.sum(), (s * 2).reshape(()), 0), ir.Spec(("n",)), ir.Spec((1,)))
    with Client("numba") as client:
        assert client.run(graph, np.float32([4, 8]), np.float32([2])).item() == 3
