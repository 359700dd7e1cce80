"""Errors that a tolerance relative to the largest element would hide, on every local runner."""

import sys

import numpy as np
import pytest

import router
import runners
from ir.decompose import DECOMPOSITIONS
from router import Client, ops
from runners import testing
from runners.testing.long_sums import long_sums
from runners.testing.table import ROWS
from tests.compiled import Eager
from tests.table import cases_of


class Decomposing(runners.NumpyRunner):
    def declines(self, op):
        return "it is to be decomposed" if type(op) in DECOMPOSITIONS else None


@pytest.fixture(params=["numpy", "numba", "torch", "onnxruntime"])
def runner(request):
    ours = {"numba": Eager, "decomposing": Decomposing}
    return ours[request.param]() if request.param in ours else runners.specs.resolve(request.param)


@pytest.fixture
def client(runner):
    with Client(runner) as client:
        yield client


def test_each_op_that_sums_has_a_case_with_a_million_terms():
    parts = ("conv", "matmul", "linear", "avg_pool", "_norm", "softmax", "backward", "fft")
    whole = {"sum", "mean", "var", "cumsum", "scatter_add", "scatter_nd", "attention", "cross_entropy"}
    others = {"batch_norm", "ctc_loss_backward"}  # One has no sum, and the other's are all in f64.
    summing = whole | {name for name in ROWS if any(part in name for part in parts)} - others
    assert summing == long_sums(16_000).keys()
    # A million windows on one element would have a million million elements between them.
    assert summing - long_sums().keys() == {"avg_pool1d_backward", "avg_pool2d_backward"}


def test_a_million_tenths_add_up(client):
    tenths, first = client.full((1_000_000, 2), 0.1), client.zeros((1_000_000, 2), "i64")
    totals = ops.linear_bias_backward(tenths), ops.scatter_add(client.zeros((1, 2)), 0, first, tenths), tenths.sum(0)
    for total in totals:
        np.testing.assert_allclose(total.numpy(), 100_000, rtol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("terms", "width"), [(16_000, 2), (60_000, 32), (180_000, 3)])
def test_shorter_and_wider_sums_which_take_other_paths(runner, terms, width):
    traps = [trap for found in long_sums(terms, width).values() for trap in found]
    report = testing.check_runner(runner, [testing.Case(t.name, t.arguments, answer=t.answer) for t in traps])
    assert not report.failed, report
    assert [case.name for case in report.declined] == ["deform_conv2d_backward"] * (runner.name == "onnxruntime")


@pytest.mark.parametrize("runner", ["numpy", "torch"], indirect=True)
def test_the_ways_of_long_sums_are_right_for_any_options(runner, monkeypatch):
    """The long cases have no strides, padding or groups. With lower thresholds, the table's others go those ways."""
    for name, module in list(sys.modules.items()):
        for threshold in {"LONG_SUM", "LONG_PRODUCT"} & vars(module).keys() if name.startswith("runners.") else ():
            monkeypatch.setattr(module, threshold, 2)
    chosen = [case for name in long_sums(16_000) for case in cases_of(name, "sample")]
    report = testing.check_runner(runner, chosen)
    assert report.passed == chosen, report


WINDOWS = {
    "conv2d": lambda x, weight: ops.conv2d(x, weight, padding=1),
    "conv_transpose2d": lambda x, weight: ops.conv_transpose2d(x, weight, padding=1),
    "conv2d_x_backward": lambda x, weight: ops.conv2d_x_backward(x, weight, x, padding=1),
    "avg_pool2d": lambda x, weight: ops.avg_pool2d(x, 3, stride=1, padding=1),
}


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize(("size", "channels"), [(6, 32), (30, 32), (30, 130)])
def test_an_outlier_stays_in_its_windows(client, normal, name, size, channels):
    x, weight = normal(1, channels, size, size), normal(channels, channels, 3, 3)
    graph = router.capture(lambda x: WINDOWS[name](x, weight), x)
    for background in (x, 0 * x):
        without = client.run(graph, background).numpy()
        for outlier, (row, column) in zip([1e8, -1e5, 1e3, 1e30], [(2, 3), (0, 0), (4, 4), (size - 1, 3)], strict=True):
            changed, far = background.copy(), np.ones((size, size), bool)
            changed[0, 7, row, column] = outlier
            far[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = False
            found = client.run(graph, changed).numpy()
            np.testing.assert_allclose(found[..., far], without[..., far], rtol=0, atol=1e-4 * np.abs(without).max())


def test_winograds_method_keeps_ordinary_data(normal):
    runner, weight = Eager(), normal(32, 32, 3, 3)
    with Client(runner) as client:
        for x in (normal(2, 32, 30, 30).clip(0), np.zeros((2, 32, 30, 30), np.float32)):
            ops.conv2d(client.tensor(x), weight, padding=1).numpy()
    assert runner.programs
    assert not runner.fallbacks


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime", "decomposing"], indirect=True)
def test_trigonometry_at_the_ends_of_the_range_and_at_signed_zeros(runner, client, dtype):
    info = np.finfo(dtype)
    sizes = np.array(
        [0, 64 * info.tiny, 1e-20, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1e20, info.max / 2, np.inf], dtype
    )
    x = np.concatenate([sizes, -sizes, dtype([np.nan, np.log(info.max) + 0.5])])
    unary = ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "trunc")
    for name, inputs in (dict.fromkeys(unary, (x,)) | dict.fromkeys(("atan2", "hypot"), (x[:, None], x))).items():
        found = getattr(ops, name)(*map(client.tensor, inputs)).numpy()
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*(one.astype(np.longdouble) for one in inputs)).astype(dtype)
        np.testing.assert_allclose(found, expected, rtol=16 * info.eps, atol=info.tiny, err_msg=name)
        if not isinstance(runner, runners.OnnxRuntimeRunner):  # Its Where turns -0 into 0.
            assert np.array_equal(*(np.signbit(one[expected == 0]) for one in (found, expected))), name
