"""Sizes at which kernels work in pieces, and the memory that they take."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ir
from runners import testing
from runners.commands import Batch, Upload
from runners.testing.draw import Draw
from runners.testing.reference import evaluate
from runners.testing.table import ROWS


@pytest.fixture
def runner(cpu_runner):
    return cpu_runner


@pytest.fixture
def draw():
    return Draw(ir.DType.F32, 2, 0)


def check_with_gradients(runner, draw, name, suffixes, **arguments):
    forward = testing.Case(name, arguments)
    testing.check(runner, forward)
    output_grad = draw(*forward.op.outputs[0].shape)
    for suffix in suffixes:
        testing.check(runner, testing.Case(name + suffix, arguments | {"output_grad": output_grad}))


@pytest.mark.parametrize(
    ("kind", "x", "weight", "options"),
    [
        ("conv1d", (1, 16, 20011), (8, 16, 9), {"stride": 1, "padding": [(3, 5)]}),
        ("conv2d", (3, 24, 71, 67), (16, 24, 3, 3), {"padding": 1}),
        ("conv2d", (2, 3, 131, 127), (8, 3, 7, 7), {"stride": 2, "padding": 3}),
        ("conv2d", (3, 48, 57, 55), (48, 1, 3, 3), {"padding": "same", "groups": 48}),
        ("conv2d", (2, 40, 45, 43), (40, 1, 5, 5), {"stride": 2, "dilation": 2, "groups": 40}),
        ("conv2d", (2, 64, 15, 14), (96, 16, 3, 3), {"padding": 1, "groups": 4}),
        ("conv3d", (1, 8, 17, 25, 27), (4, 8, 3, 3, 3), {"padding": 1}),
        ("conv_transpose2d", (3, 16, 47, 53), (16, 24, 4, 4), {"stride": 2, "padding": 1}),
    ],
)
def test_convs(runner, draw, kind, x, weight, options):
    check_with_gradients(
        runner, draw, kind, ["_x_backward", "_weight_backward"], x=draw(*x), weight=draw(*weight), **options
    )


def test_pools_and_interpolation(runner, draw):
    x, window = draw(3, 21, 83, 79), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    check_with_gradients(runner, draw, "avg_pool2d", ["_backward"], x=x, count_include_pad=False, **window)
    testing.check(runner, testing.Case("max_pool2d", {"x": x} | window))
    testing.check(runner, testing.Case("max_pool2d_with_indices", {"x": x} | window))
    output, indices = evaluate(ROWS["max_pool2d_with_indices"].reference, {"x": x} | window)
    backward = {"x": x, "output_grad": draw(*output.shape), "indices": indices} | window
    testing.check(runner, testing.Case("max_pool2d_with_indices_backward", backward))
    testing.check(runner, testing.Case("adaptive_avg_pool2d", {"x": x, "output_size": (7, 60)}))
    for mode in ("nearest", "bilinear", "bicubic", "lanczos3"):
        image = draw(1, 3, 45, 611)
        check_with_gradients(runner, draw, "interpolate", ["_backward"], x=image, output_size=(301, 257), mode=mode)


def test_deform_conv_by_whole_offsets_is_a_conv_with_other_padding(runner, draw):
    conv = {"x": draw(2, 24, 61, 67), "weight": draw(8, 12, 3, 3)}
    offset = np.broadcast_to(draw.array([1, -1] * 27)[:, None, None], (2, 54, 61, 67))
    answer = testing.Case("conv2d", conv | {"padding": [(0, 2), (2, 0)], "groups": 2}).expected
    deformed = conv | {"offset": offset, "padding": 1, "weight_groups": 2, "offset_groups": 3}
    testing.check(runner, testing.Case("deform_conv2d", deformed, answer=answer))


@pytest.mark.parametrize(("queries", "keys"), [(701, 903), (903, 601)])
def test_attention(runner, draw, queries, keys):
    heads = {"query": draw(1, 2, queries, 8), "key": draw(1, 1, keys, 8), "value": draw(1, 1, keys, 5)}
    extras = {"mask": draw.mask(queries, keys), "attn_bias": draw(2, 1, keys), "is_causal": True}
    testing.check(runner, testing.Case("attention", heads | extras))


@pytest.mark.parametrize(
    "name", ["erf", "gelu", "sigmoid", "silu", "softmax", "log_softmax", "layer_norm", "sum", "var"]
)
def test_many_rows(runner, draw, name):
    extras = {"dim": -1} if "softmax" in name else {"dim": 0} if name in ("sum", "var") else {}
    extras |= {"gamma": draw(509)} if name == "layer_norm" else {}
    testing.check(runner, testing.Case(name, {"x": 3 * draw(601, 509)} | extras))


def scratch_bytes(runner, case):
    """The most memory that an op takes beyond its inputs and output, on a new thread, which has no buffers yet."""
    session = runner.open()
    session.submit(Batch(list(map(Upload, case.op.inputs, case.inputs))))
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(session.submit, Batch([case.op])).result()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    result = session.read(case.op.outputs[0])
    assert np.isfinite(result).all()
    assert peak >= result.nbytes
    return peak - result.nbytes


def test_attention_never_holds_all_its_scores(runner, draw):
    """The scores would take 268 MB, and even a mask for them 67 MB."""
    length = 8192
    heads = {part: draw(1, 1, length, 4) for part in ("query", "key", "value")}
    extras = {"mask": draw.mask(length), "attn_bias": draw(length), "is_causal": True}
    assert scratch_bytes(runner, testing.Case("attention", heads | extras)) < 30e6


@pytest.mark.parametrize("kind", ["conv2d", "conv2d_x_backward", "conv2d_weight_backward"])
def test_a_conv_never_holds_all_its_windows(runner, draw, kind):
    """The windows would take 205 MB."""
    layer = {"x": draw(1, 16, 256, 256), "weight": draw(16, 16, 7, 7), "padding": 3}
    layer |= {"output_grad": draw(1, 16, 256, 256)} if "backward" in kind else {}
    assert scratch_bytes(runner, testing.Case(kind, layer)) < 50e6
