"""Shapes that fill several tiles, panels and blocks, and leave a part of each. The op table's are too small."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import ir
from runners import testing
from runners.numba import winograd
from runners.numba.compiler.machine import TARGET
from runners.testing.draw import Draw


def with_gradients(draw, name, suffixes, **arguments):
    forward = testing.Case(name, arguments)
    arguments = {key: value for key, value in arguments.items() if key != "bias"}
    output_grad = draw(*forward.op.outputs[0].shape)
    return [forward, *(testing.Case(name + suffix, arguments | {"output_grad": output_grad}) for suffix in suffixes)]


def convs(draw):
    spatial, groups = draw.size(1, 3), draw.choice(1, 1, 2, 3)
    inner, outer, kernel = draw.size(1, 37), draw.size(1, 70), draw.sizes(spatial, 1, 3)
    x = draw(draw.size(1, 3), groups * inner, *draw.sizes(spatial, 5, (200, 19, 8)[spatial - 1]))
    padding = [tuple(draw.sizes(2, 0, 2)) for _ in range(spatial)]
    options = {"stride": draw.sizes(spatial, 1, 3), "dilation": draw.sizes(spatial, 1, 2), "padding": padding}
    options |= {"x": x, "bias": draw(groups * outer), "groups": groups}
    for name, shape in (("conv", (groups * outer, inner)), ("conv_transpose", (groups * inner, outer))):
        gradients = ["_x_backward", "_weight_backward"]
        yield from with_gradients(draw, f"{name}{spatial}d", gradients, weight=draw(*shape, *kernel), **options)


def depthwise_convs(draw):
    spatial, channels = draw.size(1, 3), draw.choice(8, 19, 48, 100)
    layer = {"x": draw(2, channels, *draw.sizes(spatial, 7, (150, 13, 8)[spatial - 1])), "groups": channels}
    layer |= {"weight": draw(channels, 1, *draw.sizes(spatial, 1, 4)), "bias": draw(channels), "padding": 2}
    layer |= {"stride": draw.sizes(spatial, 1, 3), "dilation": draw.sizes(spatial, 1, 2)}
    for name in ("conv", "conv_transpose"):
        yield from with_gradients(draw, f"{name}{spatial}d", ["_x_backward", "_weight_backward"], **layer)


def thin_convs(draw):
    """A first layer and small groups, on lines that take several runs of results, or less than one."""
    for groups, inner in ((1, draw.size(1, 7)), (draw.size(2, 11), draw.size(2, 9))):
        spatial, outer, taps = draw.size(1, 3), draw.size(1, 40), draw.size(3, 5)
        x = draw(2, groups * inner, *draw.sizes(spatial - 1, 3, 5), draw.choice(1, 14, 37))
        layer = {"x": x, "weight": draw(groups * outer, inner, *draw.sizes(spatial - 1, 1, 3), taps), "groups": groups}
        layer |= {"stride": draw.sizes(spatial, 1, 2), "dilation": draw.sizes(spatial, 1, 2), "padding": taps}
        yield testing.Case(f"conv{spatial}d", layer | {"bias": draw(groups * outer)})


def whole_range(draw, dtype, *shape):
    return draw.indices(256, *shape).astype(dtype)


def integer_products(draw):
    for left, right in (("uint8", "int8"), ("int8", "uint8")):
        rows, depth, columns = draw.size(4, 130), draw.size(1030, 1300), draw.size(4, 150)
        factors = {"lhs": whole_range(draw, left, 2, rows, depth), "rhs": whole_range(draw, right, depth, columns)}
        zeros = {"lhs_zero": whole_range(draw, left, rows, 1), "rhs_zero": whole_range(draw, right, columns)}
        yield testing.Case("integer_matmul", factors | zeros)
        # The sum of two such products does not fit in 16 bits.
        extremes = [np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype) for dtype in (left, right)]
        lhs, rhs = (
            np.resize(pair, (size, 1)).repeat(depth, 1) for pair, size in zip(extremes, (rows, columns), strict=True)
        )
        yield testing.Case("integer_matmul", {"lhs": lhs, "rhs": rhs.T})


def integer_convs(draw):
    """Dense, grouped and depthwise. Most counts of channels leave a word partly empty."""
    for groups, inner, outer in ((1, *draw.sizes(2, 1, 70)), draw.sizes(3, 2, 9), (draw.choice(19, 48), 1, 1)):
        left, right = draw.choice("uint8", "int8"), draw.choice("uint8", "int8")
        layer = {"x": whole_range(draw, left, 2, groups * inner, *draw.sizes(2, 5, 19)), "groups": groups}
        layer |= {"weight": whole_range(draw, right, groups * outer, inner, *draw.sizes(2, 1, 3))}
        layer |= {"x_zero": whole_range(draw, left), "weight_zero": whole_range(draw, right, groups * outer)}
        layer |= {"stride": draw.sizes(2, 1, 2), "dilation": draw.sizes(2, 1, 2), "padding": [(2, 1), (0, 3)]}
        yield testing.Case("integer_conv", layer)


def long_rows(draw):
    """Rows that several tasks share."""
    x = draw(3, draw.size(8200, 17_000))
    yield testing.Case("pad", {"x": x, "padding": [(1, 0), (draw.size(1, 9000), 5)], "value": 2})
    yield testing.Case("concat", {"tensors": [x, draw(40, 3).T, x[:, ::-1]], "dim": 1})
    yield testing.Case("embedding", {"weight": x, "indices": draw.indices(3, 2, 2)})
    yield testing.Case("gather", {"x": x, "dim": 0, "index": draw.indices(3, 2, x.shape[1] - 1)})
    yield testing.Case("any", {"x": x == x[1, -1], "dim": 1})
    yield testing.Case("all", {"x": x - x[1, -1], "dim": 1})
    x = x.copy()
    x[1, -1] = np.nan
    yield from (testing.Case(name, {"x": x, "dim": 1}) for name in ("max", "min"))


def products(draw):
    rows, depth, columns = draw.size(4, 230), draw.size(4, 700), draw.size(4, 150)
    x, weight, grad = draw(2, rows, depth), draw(depth, columns), draw(2, rows, columns)
    yield testing.Case("linear", {"x": x, "weight": weight, "bias": draw(columns)})
    yield testing.Case("linear_x_backward", {"weight": weight, "output_grad": grad})
    yield testing.Case("linear_weight_backward", {"x": x, "output_grad": grad})
    yield testing.Case("linear_bias_backward", {"output_grad": grad})
    yield testing.Case("matmul", {"lhs": draw(2, 1, 3, rows, 9), "rhs": draw(4, 1, 9, columns)})


def pools(draw):
    x = draw(draw.size(1, 5), draw.choice(1, 3, 8, 21, 64), draw.size(5, 12), draw.size(5, 140))
    window = {"kernel_size": draw.sizes(2, 2, 4), "stride": draw.sizes(2, 1, 3), "padding": 1, "ceil_mode": draw.flag()}
    yield testing.Case("max_pool2d_with_indices", {"x": draw.tied(*x.shape)} | window)
    yield from with_gradients(draw, "avg_pool2d", ["_backward"], x=x, count_include_pad=draw.flag(), **window)
    for size in (1, draw.sizes(2, 1, 9)):
        yield (case := testing.Case("adaptive_avg_pool2d", {"x": x, "output_size": size}))
        yield testing.Case("adaptive_avg_pool2d_backward", {"x": x, "output_grad": draw(*case.op.out.shape)})
    mode = draw.choice("nearest", "bilinear", "bicubic", "lanczos3")
    yield from with_gradients(draw, "interpolate", ["_backward"], x=x, output_size=draw.sizes(2, 2, 90), mode=mode)


def attentions(draw):
    shared, ratio, queries, keys = *draw.sizes(2, 1, 3), draw.choice(1, 7, 70), draw.size(90, 300)
    features, values = draw.choice((32, 32), (20, 7))
    yield testing.Case(
        "attention",
        {
            "query": draw(2, shared * ratio, queries, features),
            "key": draw(2, shared, keys, features),
            "value": draw(2, shared, keys, values),
            "mask": draw.choice(None, draw.mask(2, 1, queries, keys), np.arange(keys) < keys - 3),
            "attn_bias": draw.maybe(draw(shared * ratio, queries, keys)),
            "is_causal": draw.flag(),
        },
    )


def decoding_steps(draw):
    """A few queries, and a mask that hides whole blocks of keys."""
    keys, (features, values) = draw.size(300, 400), draw.choice((64, 64), (20, 7))
    window = (np.arange(keys) < 100) | (np.arange(keys) > draw.size(100, 250))
    for queries, ratio in ((1, 3), (1, 8), (3, 2), (40, 1)):
        arrays = {"query": draw(2, 2 * ratio, queries, features), "key": draw(2, 2, keys, features)}
        arrays |= {"value": draw(2, 2, keys, values), "attn_bias": draw.maybe(draw(queries, keys))}
        mask = window | draw.mask(2, 1, queries, keys)
        yield testing.Case("attention", arrays | {"mask": mask, "is_causal": draw.flag(), "softcap": draw.maybe(2.0)})


def rows(draw):
    x, dim = 5 + draw(3, 12, draw.choice(33, 300, 2500)), draw.size(0, 2)
    for name in ("softmax", "log_softmax", "sum", "mean"):
        yield testing.Case(name, {"x": x, "dim": dim})
    yield testing.Case("layer_norm", {"x": x, "gamma": draw(x.shape[2]), "beta": draw(x.shape[2])})
    yield testing.Case("rms_norm", {"x": x, "normalized_shape": x.shape[1:], "weight": draw(*x.shape[1:])})
    yield testing.Case("group_norm", {"x": x, "num_groups": 3, "weight": draw(12), "bias": draw(12)})
    yield testing.Case("add", {"lhs": x, "rhs": draw(*x.shape[::-1]).T})


def deformable_convs(draw):
    layer = {"x": draw(2, 42, 4, 3), "weight": draw(10, 21, 2, 2), "weight_groups": 2, "offset_groups": 3}
    layer |= {"offset": draw(2, 24, 3, 2), "mask": draw.maybe(draw(2, 12, 3, 2))}
    yield from with_gradients(draw, "deform_conv2d", ["_backward"], **layer)


def ffts(draw):
    for n in (2, draw.choice(12, 64, 90), draw.choice(400, 2048)):
        dim = draw.size(0, 2)
        signal, re, im = (np.moveaxis(draw(2, 19, size), -1, dim) for size in (n, n // 2 + 1, n // 2 + 1))
        yield testing.Case("rfft", {"signal": signal, "dim": dim})
        yield testing.Case("irfft", {"re": re, "im": im, "dim": dim})


FAMILIES = [convs, depthwise_convs, thin_convs, deformable_convs, products, integer_products, integer_convs]
FAMILIES += [ffts, pools, attentions, decoding_steps, rows, long_rows]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 6))])
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn(runner, family, seed):
    for case in family(Draw(ir.DType.F64 if seed == 5 else ir.DType.F32, 2, seed)):
        testing.check(runner, case)
    assert runner.programs
    assert not runner.fallbacks


@pytest.mark.parametrize("dtype", [ir.DType.F32, ir.DType.F64])
@pytest.mark.parametrize(("side", "x", "outputs"), [(4, (3, 70, 41, 38), 139), (2, (1, 130, 6, 7), 72)])
def test_winograd(runner, monkeypatch, dtype, side, x, outputs):
    draw, sides = Draw(dtype, 2, 0), []
    monkeypatch.setattr(winograd, "best_side", lambda *_: sides.append(side) or side)
    layer = {"x": draw(*x), "weight": draw(outputs, x[1], 3, 3), "bias": draw(outputs), "padding": [(1, 3), (0, 1)]}
    for case in with_gradients(draw, "conv2d", ["_x_backward"], **layer):
        # A tenth of what an op is allowed in f32.
        testing.check(runner, testing.Case(case.name, case.arguments, tolerance=1e-5 if dtype == "f32" else 1e-13))
    assert sides
    assert not runner.fallbacks


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("operand", ["x", "weight"])
def test_winograd_spreads_no_nan_or_overflow_beyond_its_windows(runner, outlier, operand):
    draw = Draw(ir.DType.F32, 2, 0)
    layer = {"x": draw(2, 64, 32, 32) / 8, "weight": draw(64, 64, 3, 3) / 8}
    layer[operand][1, 5, 2, 2] = outlier
    case = testing.Case("conv2d", layer)
    assert np.isfinite(case.expected[0]).any()
    testing.check(runner, case)
    assert runner.fallbacks


WITHOUT_VNNI = {"NUMBA_CPU_FEATURES": re.sub(r"\+(avx\w*vnni)", r"-\1", TARGET.features)}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("setting", "shape"),
    [({"NUMBA_CPU_NAME": "generic"}, None), (WITHOUT_VNNI, (32, 16)), ({}, (64, 32)), ({}, (16, 32))],
    ids=["no extensions", "the tiles of AVX2", "the tiles of AVX-512", "the tiles of NEON"],
)
def test_other_processors(setting, shape):
    """LLVM splits or joins vectors that are not the host's size, so any machine can run another's tiles."""
    program = f"""
from runners.numba.compiler.machine import TARGET
for name, value in zip(["vector_bytes", "registers"], {shape} or ()):
    object.__setattr__(TARGET, name, value)
assert {shape} or (TARGET.vector_bytes, TARGET.features) == (16, "")

from tests.compiled import Eager
from tests.runners.numba.test_tiles import *
draw, runner = Draw(ir.DType.F32, 2, 1), Eager()
layer = testing.Case("conv2d", dict(x=draw(2, 70, 31, 30), weight=draw(75, 70, 3, 3), padding=1))
for case in [layer, *(case for family in FAMILIES for case in family(draw))]:
    testing.check(runner, case)
for case in testing.cases("floor", "round", "gelu", "log"):
    testing.check(runner, case)
assert not runner.fallbacks
"""
    root = os.path.join(os.path.dirname(__file__), "..", "..", "..")
    subprocess.run([sys.executable, "-c", program], env=os.environ | setting, cwd=root, check=True)
