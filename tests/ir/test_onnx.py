"""Lowerings to ONNX, on inputs where the obvious nodes go wrong in ONNX Runtime's optimiser or kernels."""

import itertools
import math
import tracemalloc

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

import ir
import router
import runners
from router import Client, ops
from runners.testing.agreement import TOLERANCES

MILLION = 1_000_000


def f32(values):
    return np.asarray(values, np.float32)


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.fixture
def check(caplog):
    """Holds each element to `expected`, in an export under default options and on the runner, which may not fail."""

    def check(function, inputs, expected, rtol=1e-6, atol=0):
        graph = router.capture(function, *inputs)
        session = onnxruntime.InferenceSession(router.to_onnx(graph).SerializeToString())
        with Client("onnxruntime", strict=True) as client:
            replayed = client.run(graph, *inputs).numpy()
        (out,) = graph.outputs.values()
        for found in (replayed, *session.run(None, dict(zip(graph.inputs, inputs, strict=True)))):
            assert (found.shape, found.dtype) == (np.shape(expected), out.dtype.numpy)
            if out.dtype.is_float:
                np.testing.assert_allclose(found, expected, rtol, atol)
            else:
                np.testing.assert_array_equal(found, expected)
        assert not caplog.records

    return check


def test_a_transposed_matrix_beside_a_vector(check):
    inputs = [f32([[1, 2], [3, 4]]), f32([1, 0])]
    check(lambda a, v: a.T @ v, inputs, [1, 2])
    check(lambda a, v: v @ a.T, inputs, [1, 3])


def test_a_permutation_that_moves_nothing_before_a_linear_layer(check):
    a = f32([[1, 2], [3, 4]])
    check(lambda x: ops.linear(ops.permute(x, (0, 1)), a, a[0]), [a], a @ a + a[0])


def test_what_is_nearly_a_layer_norm(check):
    def norm(x, gain):
        centred = x - ops.mean(x, -1, keepdim=True)
        return centred / ops.sqrt(ops.mean(centred**4, -1, keepdim=True) + 1e-5) * gain + gain

    check(norm, [f32([[0, 4]]), f32([2, 3])], [[1, 4.5]])


def test_a_layer_norm_of_a_sum_with_a_large_mean(check, normal):
    x, gain = normal(1, 2, 384) + 3000, ones(384)
    expected = functional.layer_norm(torch.tensor(x + x).double(), (384,))
    check(lambda x, y: ops.layer_norm(x + y, gain, gain - 1), [x, x], expected, atol=1e-5)


def test_a_reciprocal_keeps_the_axes_of_its_one(check):
    check(lambda x: (ones(1, 1, 1) / x) * x[0], [ones(8, 8) * 2], ones(1, 8, 8))


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64", "i8", "i16", "i32", "i64"])
def test_a_relu_and_a_clamp(check, dtype):
    check(lambda x: x.relu().clamp(0, 6), [np.array([-1, 3, 9], ir.DType(dtype).numpy)], [0, 3, 6])


def test_constants_in_f64_are_not_rounded(check):
    x = np.array([[0.0, 3]])
    check(lambda x: (x + 1e-60) * (1 + 1e-10) * 2, [x], (x + 1e-60) * (1 + 1e-10) * 2, rtol=0)
    check(lambda x: (x * np.array([0.1])) @ np.eye(2) / 7, [x], x * 0.1 / 7, rtol=1e-15)


def test_a_scale_stays_on_its_side_of_a_product(check):
    check(lambda x: (x * 1e-30) @ x, [f32([[1e30]])], [[1e30]])
    check(lambda x: ops.conv2d(x, f32([[[[2, -1]]]])) * math.inf, [ones(1, 1, 1, 2)], [[[[math.inf]]]])


def test_the_two_zeros_stay_apart(check):
    check(lambda x: ops.stack([x / 0.0, x / -0.0]), [ones(1)], [[math.inf], [-math.inf]])


def test_zeros_padded_before_a_pool_count(check):
    def padded(x):
        return ops.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)])

    check(lambda x: ops.max_pool2d(padded(x), 2), [-ones(1, 1, 1, 1)], [[[[0]]]])
    check(
        lambda x: ops.avg_pool2d(padded(x), 2, padding=1, count_include_pad=False),
        [ones(1, 1, 1, 1)],
        [[[[0, 0], [0, 1]]]],
    )


def test_a_batch_norm_of_a_transposed_product(check):
    a, gain, zeros = f32([[1, 2], [3, 4]]), f32([1, 10]), f32([0, 0])
    expected = (a @ a).T * gain
    check(lambda x: ops.batch_norm((x @ a).T, gain, zeros, zeros, zeros + 1, epsilon=1e-9), [a], expected)


@pytest.mark.parametrize("first", ["f16", "f32", "f64", "i8", "i32", "i64", "u8", "bool"])
def test_no_cast_of_a_chain_is_skipped(check, first):
    values = [0, 0.3, 1.7, 100.123456789] if first[0] == "f" else [0, 1, -3, 200, 2049, 2**24 + 1, 2**32]
    x = np.array(values).astype(ir.DType(first).numpy)
    chains = [*itertools.product([dtype for dtype in ir.DType if dtype != "bf16"], repeat=2)]
    if first[0] != "f":  # Such a float may not fit an integer, and then its cast is not defined.
        chains = [(middle, last) for middle, last in chains if not (middle.is_float and last.is_integer)]
    with np.errstate(over="ignore"):
        expected = [x.astype(middle.numpy).astype(last.numpy).astype(float) for middle, last in chains]

    def casts(rows):
        ends = [ops.cast(ops.cast(rows[place], middle), last) for place, (middle, last) in enumerate(chains)]
        return ops.stack([ops.cast(ops.pad(end, [(0, 1)]), "f64") for end in ends])

    check(casts, [np.stack([x] * len(chains))], np.pad(expected, [(0, 0), (0, 1)]), rtol=0)


TAILS = {
    "sigmoid": (ops.sigmoid, torch.sigmoid),
    "log of sigmoid": (lambda x: ops.log(ops.sigmoid(-ops.abs(x))), lambda x: functional.logsigmoid(-x.abs())),
    "silu": (ops.silu, functional.silu),
    "written silu": (lambda x: x * ops.sigmoid(x), functional.silu),
    "softplus": (lambda x: ops.log1p(ops.exp(x)), lambda x: x.exp().log1p()),
    "tanh": (ops.tanh, torch.tanh),
    "erf": (ops.erf, torch.erf),
}


@pytest.mark.parametrize("name", TAILS)
def test_each_element_of_a_tail(check, name):
    function, reference = TAILS[name]
    x = f32([*np.linspace(-80, 80, 1601), -1e-30, 1e-30, 1e-5])
    check(function, [x], reference(torch.tensor(x).double()), rtol=3e-5, atol=1e-36)


def test_sin_and_cos_near_their_roots(check):
    x = (np.arange(-12, 13)[:, None] * (math.pi / 2) + [0, 1e-9, 0.7]).ravel()
    check(ops.sin, [x], [*map(math.sin, x)], rtol=1e-12)
    if not runners.OnnxRuntimeRunner().declines(router.capture(ops.cos, x).ops[0]):  # 1.20 has no Cos in f64.
        check(ops.cos, [x], [*map(math.cos, x)], rtol=1e-12)


LONG_SUMS = {
    "sum": (lambda x: ops.sum(x, 0), (MILLION, 2), 1e5),
    "mean": (lambda x: ops.mean(x, 1), (2, MILLION), 0.1),
    "var": (lambda x: ops.var(ops.concat([x, -x]), 0), (MILLION, 2), 0.01),
    "cumsum": (lambda x: ops.cumsum(x, 0)[-1], (MILLION,), 1e5),
    "matmul": (lambda x: x @ x.T, (1, MILLION), 1e4),
    "linear_bias_backward": (ops.linear_bias_backward, (MILLION, 2), 1e5),
    "scatter_add": (lambda x: ops.scatter_add(x[:1] * 0, 0, ops.zeros_like(x, dtype="i64"), x), (MILLION,), 1e5),
    "softmax": (lambda x: ops.softmax(ops.pad(x, [(1, 0)], value=1.1), 0)[0], (MILLION,), math.e / (math.e + MILLION)),
    "layer_norm": (lambda x: ops.layer_norm(ops.concat([x, -x]), ones(2 * MILLION), epsilon=0.03)[0], (MILLION,), 0.5),
    "avg_pool": (lambda x: ops.avg_pool2d(x, 1000), (1, 1, 1000, 1000), 0.1),
    "global pool": (lambda x: ops.adaptive_avg_pool2d(x, 1), (1, 1, 1000, 1000), 0.1),
    "adaptive pool": (lambda x: ops.adaptive_avg_pool1d(x, 3), (1, 1, MILLION), 0.1),
    "conv over pixels": (lambda x: ops.conv2d(x, x), (1, 1, 1000, 1000), 1e4),
    "conv over channels": (lambda x: ops.conv1d(x, x), (1, MILLION, 1), 1e4),
    "transposed conv": (lambda x: ops.conv_transpose1d(x, x.reshape((-1, 1, 1))), (1, MILLION, 1), 1e4),
    "interpolate_backward": (
        lambda x: ops.interpolate_backward(x[:, :, :1], x, (MILLION, 1), mode="nearest"),
        (1, 1, MILLION, 1),
        1e5,
    ),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_sum_of_a_million_terms(check, name):
    function, shape, total = LONG_SUMS[name]
    (out,) = router.capture(function, ir.Spec(shape)).outputs.values()
    check(function, [tenths(*shape)], np.full(out.shape, total), rtol=TOLERANCES[out.dtype])


def test_a_mean_of_more_ones_than_f32_can_count(check):
    check(lambda x: ops.expand(x, (20_000_000, 2)).mean(0), [ones(1, 2)], [1, 1])


@pytest.mark.parametrize(("channels", "kernel"), [(3000, (2, 2)), (3, (70, 41)), (3, (41, 70))])
def test_a_convolution_in_pieces_keeps_its_options(check, normal, channels, kernel):
    x, weight = normal(2, 2 * channels, 2 * kernel[0] + 1, kernel[1] + 4), normal(4, channels, *kernel)
    options, bias = {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 2}, normal(4)
    expected = torch.conv2d(*(torch.tensor(array).double() for array in (x, weight, bias)), **options)
    check(lambda x: ops.conv2d(x, weight, bias, **options), [x], expected, atol=1e-3)


def test_a_transposed_convolution_in_pieces_keeps_its_options(check, normal):
    x, weight, bias = normal(2, 18000, 3), normal(18000, 2, 3), normal(4)
    expected = torch.conv_transpose1d(*(torch.tensor(array).double() for array in (x, weight, bias)), 2, 1, 1, 2)
    options = {"stride": 2, "padding": 1, "padding_out": 1, "groups": 2}
    check(lambda x: ops.conv_transpose1d(x, weight, bias, **options), [x], expected, atol=1e-3)


@pytest.mark.parametrize("count_include_pad", [False, True])
def test_a_large_average_pool_keeps_its_options(check, normal, count_include_pad):
    x, options = normal(2, 3, 60, 70), {"stride": 9, "padding": 5, "ceil_mode": True}
    expected = functional.avg_pool2d(torch.tensor(x).double(), 40, count_include_pad=count_include_pad, **options)
    check(lambda x: ops.avg_pool2d(x, 40, count_include_pad=count_include_pad, **options), [x], expected, atol=1e-6)


def test_integers_wrap(check):
    check(lambda x: x**3, [np.array([2000], np.int32)], [-589934592])
    x, powers = np.array([3, -7, 2**62 + 1, 2**53 + 1, 2**62 + 3]), np.array([39, 41, 2, 1, 2**62 + 5])
    check(lambda x, y: x**y, [x, powers], x**powers)
    check(ops.sum, [x], x.sum())
    check(ops.prod, [x], x.prod())
    check(lambda x: ops.stack([x[2:].max(), x[2:].min()]), [x], [2**62 + 3, 2**53 + 1])


def test_the_first_nan_is_the_extreme(check):
    x = f32([[[[1, np.nan, 5, 6], [np.nan, 9, 7, 2]]]])
    check(lambda x: ops.max_pool2d_with_indices(x, 2).indices, [x], [[[[1, 6]]]])
    check(lambda x: ops.max_pool2d_with_indices(x, 2)[0], [x], [[[[np.nan, 7]]]])
    check(lambda x: ops.stack([ops.argmax(x), ops.argmin(x)]), [x], [1, 1])
    check(lambda x: ops.max(x, 2), [x], [[[np.nan, np.nan, 7, 6]]])


HUGE = 30_000_000
TALL = (1, 1, HUGE, 1)
LARGE_SHAPES = {
    "lanczos3": (lambda x: ops.interpolate(x, (HUGE, 1), mode="lanczos3"), [(1, 1, 7, 1)]),
    "nearest": (lambda x: ops.interpolate(x, (HUGE, 1)), [(1, 1, 7, 1)]),
    "interpolate_backward": (lambda x, g: ops.interpolate_backward(x, g, (7, 1), mode="bicubic"), [TALL, (1, 1, 7, 1)]),
    "adaptive pool": (lambda x: ops.adaptive_avg_pool2d(x, (HUGE, 1)), [(1, 1, 7, 1)]),
    "adaptive_avg_pool2d_backward": (ops.adaptive_avg_pool2d_backward, [TALL, (1, 1, 7, 1)]),
    "avg_pool": (lambda x: ops.avg_pool2d(x, (3, 1), stride=(2, 1), ceil_mode=True), [TALL]),
    "avg_pool2d_backward": (lambda x: ops.avg_pool2d_backward(x, x, 1), [TALL]),
    "max pool": (lambda x: ops.max_pool2d_with_indices(x, (2, 1), padding=(2, 0), dilation=(3, 1)), [TALL]),
    "conv": (lambda x: ops.conv2d(x, x), [TALL]),
    "attention": (lambda x: ops.attention(x, x, x, is_causal=True), [TALL]),
    "irfft": (lambda x: ops.irfft(x, x, 0, HUGE), [(7,)]),
    "dynamic_slice": (lambda x: ops.dynamic_slice(x, 0, ops.argmax(x), HUGE - 1), [(HUGE,)]),
    "prod": (lambda x: ops.prod(ops.cast(x, "i64")), [(HUGE,)]),
}


@pytest.mark.parametrize("name", LARGE_SHAPES)
def test_large_shapes_take_no_memory_to_lower(name):
    function, shapes = LARGE_SHAPES[name]
    graph, runner = router.capture(function, *map(ir.Spec, shapes)), runners.OnnxRuntimeRunner()
    router.to_onnx(router.capture(ops.relu, ones(1)))  # Imports are not to be counted.
    tracemalloc.start()
    try:
        assert not any(map(runner.declines, graph.ops))
        assert router.to_onnx(graph).ByteSize() < 200_000
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
