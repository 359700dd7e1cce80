"""Graphs with named sizes as users write them, against NumPy and PyTorch."""

import functools
import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
from ir import Dim, Spec
from router import CaptureError, ops

N, M = Dim("n", 0), Dim("m", 0)


def saved(function, *specs):
    return ir.loads(ir.dumps(router.capture(function, *specs)))


def line_of(function):
    return rf"test_named_sizes\.py:{function.__code__.co_firstlineno}\b"


def test_slices_keep_pythons_meaning_at_every_size(client):
    bounds = [lambda n: None, lambda n: 2, lambda n: -3, lambda n: n // 2, lambda n: n - 2, lambda n: 10**30]
    cuts = list(itertools.product(bounds, bounds, (1, 2, -1, -3)))

    def sliced(x):
        return [x[start(x.shape[0]) : stop(x.shape[0]) : step] for start, stop, step in cuts]

    graph = saved(sliced, Spec(N, "i64"))
    for size in range(7):
        assert [out.tolist() for out in client.run(graph, np.arange(size))] == [
            x.tolist() for x in sliced(np.arange(size))
        ]


@pytest.mark.parametrize("index", [0, 2, -1, -3, N // 2, N - 2])
def test_an_index_is_numpys_or_is_refused(client, index):
    pick = lambda x: x[index]  # noqa: E731
    graph = saved(pick, Spec((N, M), "i64"))
    for rows, columns in itertools.product(range(5), (0, 2)):
        x, position = np.arange(rows * columns).reshape(rows, columns), ir.dim.evaluate(index, {"n": rows})
        if -rows <= position < rows:
            assert_array_equal(client.run(graph, x).numpy(), x[position], strict=True)
        else:
            with pytest.raises(CaptureError, match=f"n={rows} does not suit slice at {line_of(pick)}"):
                client.run(graph, x)


@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_a_size_is_a_number_in_ops(client, dtype):
    def ours(x):
        n, make = x.shape[0], x.client
        return (
            x * n - (n + 1),
            n - x,
            make.arange(n, 0, -2, dtype),
            make.full((2, n), n * n, dtype),
            x.pad([(n, 1)], value=n),
        )

    graph = saved(ours, Spec(N, dtype))
    for n in (0, 1, 5):
        x = np.arange(n).astype(ir.DType(dtype).numpy)
        wanted = (
            x * n - (n + 1),
            n - x,
            np.arange(n, 0, -2),
            np.full((2, n), n * n),
            np.pad(x, (n, 1), constant_values=n),
        )
        for found, expected in zip(client.run(graph, x), wanted, strict=True):
            assert_array_equal(found.numpy(), expected.astype(x.dtype), strict=True)


def test_same_padding_and_a_window_of_the_whole_image_follow_the_size(client, normal):
    weight = normal(2, 1, 3, 3)

    def model(x):
        y = x.conv2d(weight, stride=2, padding="same")
        return ops.avg_pool2d(y, y.shape[2:]).reshape(-1, 2)

    graph = saved(model, Spec(("batch", 1, "height", "width")))
    assert str(graph.ops[0].out) == "f32[batch,2,(height + 1)//2,(width + 1)//2]"
    for height, width in [(1, 1), (4, 7), (9, 6)]:
        x = normal(3, 1, height, width)
        padded = torch.nn.functional.pad(torch.tensor(x), (width % 2, 1, height % 2, 1))
        expected = torch.conv2d(padded, torch.tensor(weight), stride=2).mean((2, 3))
        assert_allclose(client.run(graph, x).numpy(), expected.numpy(), atol=1e-5)


def test_gradients_follow_sizes_and_broadcasts_that_only_a_replay_shows(client, normal):
    def loss(x, y):
        return ((x * y) ** 2).mean() + (x[1:] ** x.shape[0]).sum() + y.prod()

    graph = saved(router.grad(loss, (0, 1)), Spec(("n", 2), "f64"), Spec(("m", 2), "f64"))
    for n, m in [(3, 3), (1, 4), (4, 1), (1, 1)]:
        arrays = [normal(size, 2).astype(np.float64) for size in (n, m)]
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
        for found, expected in zip(
            client.run(graph, *arrays), torch.autograd.grad(loss(*tensors), tensors), strict=True
        ):
            assert_allclose(found.numpy(), expected.numpy(), atol=1e-12, strict=True)
    with pytest.raises(
        CaptureError, match=r"n=2, m=4 does not suit op #0, mul at test_named_sizes\.py:\d+: .*broadcast"
    ):
        client.run(graph, np.ones((2, 2)), np.ones((4, 2)))


def test_a_jitted_step_takes_named_sizes_from_the_capture_around_it(client):
    @router.jit
    def step(w, x):
        return w - 0.5 * router.grad(lambda w: (x[-1] * w).sum() + (x @ w).mean() / x.shape[0])(w)

    graph = saved(step, Spec(2), Spec((N, 2)))
    for n in (1, 4):
        x = np.arange(2 * n, dtype=np.float32).reshape(n, 2)
        assert_allclose(client.run(graph, np.ones(2, np.float32), x).numpy(), 1 - 0.5 * (x[-1] + x.mean(0) / n))
    with pytest.raises(CaptureError, match="n=0 does not suit slice"):
        client.run(graph, x[0], x[:0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] > 4 else -x,
        lambda x: x if x.shape[0] == 1 else -x,
        lambda x: x if x.shape == (8, 2) else -x,
        lambda x: x if x.shape[0] in {1, 2} else -x,
        lambda x: {(8, 2): x}.get(x.shape, -x),
        lambda x: x if (x.shape[0] > 4) == (x.ndim > 1) else -x,
        lambda x: x if (x.shape[0] > 4) != (x.shape[0] > 5) else -x,
        lambda x: x * int(x.shape[0] > 4),
        lambda x: x * (np.arange(2) == x.shape[0]),
        lambda x: x + np.ones(2, np.float32) * x.shape[0],
        lambda x: x * int(x.shape[0]),
        lambda x: x * x.shape[0] ** -0.5,
        lambda x: x * len(x),
        lambda x: x / np.sqrt(x.shape[0]),
        lambda x: x / np.log2(x.shape[0]),
        lambda x: x + np.ones(x.shape),
        lambda x: [row for row in x],  # noqa: C416
        lambda x: x.split(2),
    ],
)
def test_python_cannot_depend_on_a_size(function):
    with pytest.raises(CaptureError, match=f"{line_of(function)}.*batch"):
        router.capture(function, Spec(("batch", 2)))


def test_numpy_can_multiply_sizes_but_not_hold_one(client):
    graph = saved(lambda x: x * np.prod(x.shape) + np.int64(2) * x.shape[0], Spec((N, 2)))
    assert client.run(graph, np.ones((3, 2), np.float32)).tolist() == [[12, 12]] * 3
    with pytest.raises(ir.InvalidOpError, match=r"cannot hold the named size n; use client\.full"):
        router.capture(lambda x: x.client.tensor(x.shape), Spec(N))


def test_a_range_that_decides_a_branch_lets_it_be_taken(client):
    graph = saved(lambda x: (x if x.shape[0] > 4 else -x).squeeze(), Spec((Dim("n", 5), 1)))
    assert client.run(graph, np.ones((6, 1), np.float32)).tolist() == [1] * 6


def test_a_size_that_does_not_suit_is_named_with_the_op_and_its_line(client):
    model = lambda x, y: (x + y).reshape(3, -1).squeeze()  # noqa: E731
    length, line = Dim("length", 2, 12), line_of(model)
    graph = saved(model, Spec(length), Spec(length))
    for sizes, message in [
        ((13, 13), rf"'x' has length=13, but the graph takes length \(2 to 12\).*add at {line}"),
        ((1, 1), "'x' has length=1, but"),
        ((6, 9), f"'y' has 9 along axis 0, which must be length, but the input 'x' has length=6.*add at {line}"),
        ((7, 7), f"length=7 does not suit op #1, reshape at {line}"),
        ((3, 3), f"length=3 does not suit op #2, squeeze at {line}"),
    ]:
        with pytest.raises(CaptureError, match=message):
            client.run(graph, *(np.ones(size, np.float32) for size in sizes))
    assert client.run(graph, *np.ones((2, 6), np.float32)).shape == (3, 2)


def test_an_input_may_have_an_expression_that_tells_its_size(client):
    graph = saved(lambda x, y: ops.concat([x[1::2], y]), Spec(2 * N + 1), Spec(N + M))
    assert client.run(graph, [0.0, 1, 2, 3, 4], [5.0, 6, 7]).tolist() == [1, 3, 5, 6, 7]
    with pytest.raises(CaptureError, match=r"has 4 along axis 0, which must be 2\*n \+ 1"):
        client.run(graph, [0.0, 1, 2, 3], [5.0])
    with pytest.raises(CaptureError, match="do not tell the size n"):
        router.capture(lambda x: x, Spec(N // 2))


def test_a_name_has_one_range_and_belongs_to_an_input(client):
    with pytest.raises(CaptureError, match=r"one name stands for two sizes, n \(0 or more\) and n \(1 or more\)"):
        router.capture(lambda x, y: x, Spec("n"), Spec(N))
    uses = [lambda x: x * M, lambda x: x[:M], lambda x: x.client.zeros(M), lambda x: x.pad([(0, 1)], value=M)]
    for use in uses:
        with pytest.raises(CaptureError, match="named size m has no value here"):
            router.capture(use, Spec(N))
        with pytest.raises(CaptureError, match="named size m has no value here"):
            use(client.ones(3))


def test_with_sizes_leaves_the_other_sizes_named_and_shares_the_weights(client, normal):
    weight = normal(4, 3)

    def model(x):
        return (x[:, -2:] @ weight).reshape(x.shape[0], -1)

    length = Dim("length", max=9)
    graph = router.capture(model, Spec(("batch", length, 4)))
    assert graph.dims == {"batch": Dim("batch"), "length": length}
    assert pickle.loads(pickle.dumps(graph)) == graph
    partly = graph.with_sizes(batch=2)
    assert list(partly.dims) == ["length"]
    assert partly.constants["constant0"] is graph.constants["constant0"]
    fixed = ir.loads(ir.dumps(partly)).with_sizes(length=5)
    assert fixed == router.capture(model, Spec((2, 5, 4)))
    assert [ir.dumps(one)[8] for one in (partly, fixed)] == [2, 1]
    for sizes, message in [
        ({"size": 1}, "has batch, length"),
        ({"length": 10}, "out of range"),
        ({"batch": 1.5}, "whole"),
    ]:
        with pytest.raises(CaptureError, match=message):
            graph.with_sizes(**sizes)


def test_an_inlined_graph_brings_its_limits(client):
    short = Dim("short", max=4)
    inner = saved(lambda x, y: x[:4] + y * x.shape[0], Spec(short), Spec(short))
    assert router.capture(lambda x: client.run(inner, x, x), Spec(3)).dims == {}
    outer = saved(lambda x, y: client.run(inner, x[1:], y), Spec(N), Spec(M))
    assert client.run(outer, [9.0, 1, 2], [1.0, 2]).tolist() == [3, 6]
    for n, m in [(6, 5), (3, 1), (1, 0)]:
        with pytest.raises(CaptureError, match=r"does not suit the graph at test_named_sizes\.py:\d+, which needs"):
            client.run(outer, np.ones(n, np.float32), np.ones(m, np.float32))


TAPS = np.arange(6.0).reshape(1, 1, 2, 3) / 9
STEPS = [
    lambda x, y: x * ops.tanh(y),
    lambda x, y: x - x.mean(0, keepdim=True),
    lambda x, y: x / (x.shape[0] + 1) + x.shape[1],
    lambda x, y: x.T,
    lambda x, y: x[1:],
    lambda x, y: x[:-1, ::2],
    lambda x, y: x[:3, ::-1],
    lambda x, y: x[x.shape[0] // 2 :],
    lambda x, y: x + x[-1],
    lambda x, y: x.reshape(-1, 2),
    lambda x, y: x.reshape(x.shape[1], -1),
    lambda x, y: ops.concat([x, ops.sin(x)], 1),
    lambda x, y: x.pad([(1, 0), (0, 2)], "edge"),
    lambda x, y: x @ x.T / 4,
    lambda x, y: x.softmax(1),
    lambda x, y: x * x.max(1, keepdim=True),
    lambda x, y: x + ops.tanh(x).prod(0),
    lambda x, y: x.cumsum(1) * x.var(1, keepdim=True),
    lambda x, y: x + x.client.arange(x.shape[1], dtype=x.dtype) / 8,
    lambda x, y: ops.rms_norm(x, x.shape[1:], eps=0.1),
    lambda x, y: x[None, None].conv2d(TAPS.astype(x.dtype.numpy), stride=2, padding="same")[0, 0],
    lambda x, y: ops.max_pool2d(x[None, None], 2, ceil_mode=True)[0, 0],
    lambda x, y: ops.interpolate(x[None, None], (x.shape[0] + 1, 3), mode="bilinear")[0, 0],
    lambda x, y: ops.attention(*[x[None, None]] * 3, is_causal=True)[0, 0],
    lambda x, y: ops.irfft(*ops.rfft(x), n=x.shape[1] + 1),
]


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(20, 200))])
def test_a_random_graph_and_its_gradients_give_the_live_results(client, seed):
    """At sizes that the live ops refuse, the replay must be refused too."""
    steps, numbers = random.Random(seed).choices(STEPS, k=5), np.random.default_rng(seed)

    def loss(x, y):
        for step in steps:
            x = step(x, y)
        return ops.sin(x).sum(), x

    function = router.grad(loss, (0, 1), has_aux=True)
    graph = saved(function, Spec((N, M), "f64"), Spec(Dim("k", 0), "f64"))
    for n, m, k in [
        (0, 2, 2),
        (3, 0, 1),
        (1, 1, 1),
        (1, 6, 1),
        (4, 4, 4),
        (4, 4, 2),
        (5, 7, 1),
        (8, 3, 3),
        (12, 12, 1),
    ]:
        arrays = numbers.standard_normal((n, m)), numbers.standard_normal(k)
        try:
            gradients, out = function(*map(client.tensor, arrays))
        except ir.InvalidOpError:
            with pytest.raises(CaptureError, match="does not suit"):
                client.run(graph, *arrays)
            continue
        found = client.run(graph, *arrays)
        for replayed, live in zip([*found[0], found[1]], [*gradients, out], strict=True):
            assert_allclose(replayed.numpy(), live.numpy(), rtol=1e-9, atol=1e-9, strict=True)


def test_broadcasting_again_does_not_lengthen_a_size(client):
    def chain(x, y):
        return functools.reduce(ops.add, [x, y] * 20)

    graph = saved(chain, Spec(N), Spec(M))
    assert len({op.out.shape for op in graph.ops}) == 1
    for n, m in [(0, 1), (1, 0), (1, 3), (3, 3)]:
        assert client.run(graph, np.ones(n, np.float32), np.ones(m, np.float32)).shape == np.broadcast_shapes(n, m)


@pytest.mark.parametrize("cut", [3, -3])
def test_the_two_parts_of_an_axis_join_to_its_size(client, cut):
    def rotate(x):
        for _ in range(12):
            x = ops.concat([x[cut:], x[:cut]], 0)
        return x

    graph = router.capture(rotate, ir.Spec((ir.Dim("n", 0),), "i64"))
    assert [str(tensor) for tensor in graph.outputs.values()] == ["i64[n]"]
    for size in (0, 2, 7):
        assert client.run(graph, np.arange(size)).tolist() == np.roll(range(size), -12 * cut * (size > 3)).tolist()
