import functools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import ir
import router
import runners
from router import Client, ops
from runners.numba import product
from tests.compiled import Eager, replayed
from tests.models import MODELS, NAMES


@pytest.mark.parametrize(("channels", "groups", "stride"), [(5, 1, 1), (64, 1, 1), (24, 24, 1), (12, 3, 2)])
def test_a_conv_takes_its_norm_residual_and_activation(runner, normal, channels, groups, stride):
    x, weight, bias = normal(2, channels, 30, 30), normal(channels, channels // groups, 3, 3), normal(channels)
    residual, (gamma, beta, mean, root) = normal(2, channels, 30 // stride, 30 // stride), normal(4, channels)

    def block(x, residual):
        y = ops.conv2d(x, weight, bias, padding=1, groups=groups, stride=stride)
        return ops.relu(ops.batch_norm(y, gamma, beta, mean, root**2 + 1) + residual)

    y = functional.conv2d(*map(torch.tensor, (x, weight, bias)), stride, 1, 1, groups)
    expected = (functional.batch_norm(y, *map(torch.tensor, (mean, root**2 + 1, gamma, beta))).numpy() + residual).clip(
        0
    )
    assert_allclose(replayed(runner, block, x, residual), expected, atol=1e-5 * expected.max())
    assert (runner.programs, runner.fallbacks) == ([["conv2d", "batch_norm", "add", "relu"]], [])


def test_a_prelu_is_a_step_after_a_conv_a_constant_or_its_own_weight(runner, normal):
    x, kernel, slopes, pixel = normal(2, 3, 5, 3), normal(3, 3, 1, 1), normal(3), normal(1, 3, 1, 1)

    def layers(x, slopes, one, prelu, conv2d, constant):
        return prelu(conv2d(x, constant(kernel)), slopes), prelu(constant(pixel), slopes), prelu(one, one * 2)

    inputs = x, slopes, np.float32([-3])
    found = replayed(runner, lambda *given: layers(*given, ops.prelu, ops.conv2d, np.asarray), *inputs)
    expected = layers(*map(torch.tensor, inputs), functional.prelu, functional.conv2d, torch.tensor)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)
    assert (sorted(runner.programs), runner.fallbacks) == ([["conv2d", "prelu"], ["mul", "prelu"], ["prelu"]], [])


def test_a_chain_with_branches_broadcasts_and_other_dtypes_is_one_loop(runner, normal):
    x, row, counts = normal(50, 37), normal(37), np.arange(50, dtype=np.int16)[:, None]

    def chain(x, row, counts):
        y = x * row + 1
        return ops.where((y > 0) & (counts + ops.cast(x < 0, "i16") < 30), y * y, -y / 3)

    y = x * row + 1
    assert_array_equal(
        replayed(runner, chain, x, row, counts), np.where((y > 0) & (counts + (x < 0) < 30), y * y, -y / 3)
    )
    assert len(runner.programs) == 1


@pytest.mark.parametrize("rows", [1, 20])
def test_a_weight_that_fits_bf16_is_packed_in_half_the_bytes_and_gives_the_same_bits(runner, normal, rows, monkeypatch):
    x, weight = normal(rows, 300), normal(250, 300).astype(ir.DType.BF16.numpy).astype(np.float32).T
    finer = weight.copy()
    finer[-1, -1] = 1 + 2**-20
    panels, multiply = [], product.multiply_packed
    monkeypatch.setattr(product, "multiply_packed", lambda *given: panels.append(given[2]) or multiply(*given))
    found = [replayed(runner, functools.partial(ops.linear, weight=matrix), x) for matrix in (weight, finer)]
    assert [view.dtype.itemsize for view in panels] == [2, 4]
    assert_array_equal(found[0][:, :-1], found[1][:, :-1])
    assert_allclose(found[1], x @ finer, atol=1e-4)


@pytest.mark.parametrize(("power", "dim", "restored"), [(2, -1, True), (4, -1, False), (2, 0, False)])
def test_a_spelled_out_rms_norm_is_one_kernel(runner, normal, power, dim, restored):
    x, weight = normal(5, 40), normal(40)
    found = replayed(runner, lambda x: weight * (x * ops.rsqrt((x**power).mean(dim, keepdim=True) + 1e-5)), x)
    assert_allclose(found, weight * x / np.sqrt((x**power).mean(dim, keepdims=True) + 1e-5), rtol=1e-5)
    assert (runner.programs == [["rms_norm", "mul"]]) == restored


def test_an_epilogue_may_change_the_dtype(runner, normal):
    x, weight = normal(9, 20).round(), normal(20, 33).round()
    assert_array_equal(replayed(runner, lambda x: ops.linear(x, weight) > 0.5, x), x @ weight > 0.5, strict=True)
    assert runner.programs == [["linear", "greater"]]


def test_a_value_that_is_read_elsewhere_is_kept(runner, normal):
    x, weight = normal(8, 8).round(), normal(8, 8).round()

    def branches(x):
        y = ops.linear(x, weight)
        z = y + 1
        return z, ops.linear(z * 2, weight) + y

    y = x @ weight
    assert_array_equal(replayed(runner, branches, x), [y + 1, (y + 1) * 2 @ weight + y])


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_give_what_numpy_does(runner, seed):
    random = np.random.default_rng(seed)
    inputs = [random.standard_normal(shape) for shape in [(19, 19), (19,), (19, 1)]]
    steps = random.integers(0, [7, 4, 4], (70, 3))

    def program(library, *values):
        values = list(values)
        for kind, first, second in steps:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            square = a.shape == b.shape == (19, 19)
            make = [
                lambda a, b: a + b,
                lambda a, b: a * b / 2,
                lambda a, b: library.tanh(a) - b,
                library.maximum,
                lambda a, b: library.where(a < b, a, 0.5),
                lambda a, b, square=square: library.tanh(a @ b) if square else a - 1,
                lambda a, b, square=square: a - b.sum(0) / 19 if square else -a,
            ][kind]
            values.append(make(a, b))
        return values[-1], values[-2], values[40]

    found = replayed(runner, lambda a, b, c: program(ops, a, b, c), *inputs)
    for ours, theirs in zip(found, program(np, *inputs), strict=True):
        assert_allclose(ours, theirs, atol=1e-9 * np.abs(theirs).max())
    assert max(map(len, runner.programs)) > 2


@pytest.mark.parametrize("name", ["Conv2d", "Add", "Relu"])
def test_no_fusion_bypasses_an_override(normal, name):
    class Custom(Eager): ...

    Custom.kernel(getattr(ir, f"{name}OpIr"))(lambda op, x, *_: np.full(op.out.shape, 7.0))
    x, weight = np.ones((1, 8, 6, 6), np.float32), np.ones((8, 8, 1, 1), np.float32)
    found = replayed(Custom(), lambda x: ops.relu(ops.conv2d(x, weight) + x) * 2, x)
    assert_array_equal(found, {"Conv2d": 16, "Add": 14, "Relu": 14}[name])


def test_a_failure_affects_only_what_depends_on_it(runner, normal):
    table, x = normal(4, 8), normal(2, 8)
    graph = router.capture(lambda i, x: (ops.embedding(table, i) * 2 + x, x * 2 + 1), np.array([0, 1]), x)
    with Client(runner) as client:
        failed, sound = client.run(graph, np.array([0, 9]), x)
        assert_array_equal(sound, x * 2 + 1)
        with pytest.raises(runners.ExecutionError, match=r"embedding.*index 9"):
            failed.numpy()


@pytest.mark.parametrize("name", NAMES)
def test_compare_finds_it_in_agreement_with_numpy(name):
    module, inputs = MODELS[name]()
    arrays = {key: tensor.numpy() for key, tensor in inputs.items()}
    report = router.compare(router.from_torch(module, **inputs), arrays, ("numpy", "numba"))
    assert report.ok, report
