"""Captured graphs, in which each test sets up just what it is about."""

import tracemalloc

import attrs
import numpy as np
import pytest

import ir
import router
from router import ops

WEIGHTS = np.random.default_rng(0).standard_normal((4, 32, 32), np.float32) / 5


def network(middle=ops.gelu, dtype="f32", weights=WEIGHTS, rows=16):
    def forward(x):
        for depth, weight in enumerate(weights):
            with router.scope(f"layer{depth}"):
                x = ops.linear(x, weight.astype(ir.DType(dtype).numpy))
            with router.scope(f"act{depth}"):
                x = (middle if depth == 2 else ops.gelu)(x)
        return x

    return router.capture(forward, ir.Spec((rows, 32), dtype))


def row_mean(x):
    return ops.mean(x, 1, keepdim=True)


def blamed(report):
    return [(row.scope, row.cause) for row in report.rows if row.blamed]


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_rounding_raises_no_alarm(dtype):
    report = router.compare_streams(network(), network(dtype=dtype))
    assert (report.ok, report.first, report.random_inputs) == (True, None, ("x",))
    assert [(row.a_index, row.b_index) for row in report.rows] == [(index, index) for index in range(8)]
    assert all(row.error_out <= row.limit for row in report.rows)
    assert str(report).startswith("The streams agree")


def test_a_nan_on_one_side_is_reported_in_words():
    report = router.compare_streams(network(), network(ops.sqrt))
    assert blamed(report) == [("act2", "ops")]
    assert "Coming out, one side has a NaN or an infinity" in str(report)
    assert "In the end, one side's results have a NaN or an infinity" in str(report)


def test_scales_that_undo_each_other_raise_no_alarm():
    def scaled(factor):
        return network(lambda x: ops.cumsum(x * factor, 1) * (1 / factor))

    assert router.compare_streams(scaled(3.0), scaled(7.0)).ok


def test_errors_are_relative_norms_and_later_steps_only_inherit():
    report = router.compare_streams(network(), network(lambda x: ops.gelu(x) * 1.25))
    assert blamed(report) == [("act2", "ops")]
    assert (report.first.error_in, report.first.error_out) == (0, pytest.approx(0.25))
    after = next(row for row in report.rows if row.scope == "layer3")
    assert (after.error_in, after.error_out, after.error_made) == pytest.approx((0.25, 0.25, 0))


def test_each_of_two_faults_is_blamed():
    weights = WEIGHTS.copy()
    weights[3, 5, 7] += 0.01
    report = router.compare_streams(network(), network(ops.relu, weights=weights))
    assert blamed(report) == [("act2", "ops"), ("layer3", "constants")]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("dtype", "middle", "op"),
    [
        ("bf16", lambda x: (x + 1000) - 1000, "sub"),
        ("bf16", lambda x: x / ops.sqrt(abs(row_mean((x + 9) ** 2) - row_mean(x + 9) ** 2)), "sub"),
        ("f16", lambda x: x * 1e4 * 1e3 / 1e4 / 1e3, "mul"),
    ],
)
def test_a_step_that_the_coarser_dtype_ruins(dtype, middle, op, order):
    first = router.compare_streams(*[network(middle), network(middle, dtype)][::order]).first
    assert (first.scope, first.a.name, first.cause) == ("act2", op, "rounding")
    assert first.error_out > first.limit > first.error_in


@pytest.mark.parametrize(
    "middle",
    [
        lambda x: x - row_mean(x - row_mean(x)),  # A mean that is zero but for noise.
        lambda x: ops.where(x > row_mean(x), x, 0.0),
        lambda x: ops.softmax(x + ops.where(x > -0.1, ops.zeros_like(x), -np.inf), 1),
    ],
)
def test_noise_and_flips_are_not_blamed(middle):
    assert router.compare_streams(network(middle), network(middle, "bf16")).ok


def test_other_spellings_agree():
    one = network(lambda x: ops.silu((x * 2.0) @ WEIGHTS[0]))
    other = network(lambda x: (y := (x @ WEIGHTS[0]) * 2.0) * ops.sigmoid(y))
    assert router.compare_streams(one, other).ok


def test_a_mask_that_is_cast_pairs_as_floats():
    pair = network(lambda x: x * ops.sigmoid(x)), network(lambda x: x * ops.cast(x > 0, "f32"))
    assert blamed(router.compare_streams(*pair)) == [("act2", "ops")]


def test_a_setting_is_named_and_a_tolerance_allows_it():
    pair = [network(lambda x, e=e: ops.layer_norm(x, np.ones(32, np.float32), epsilon=e)) for e in (1e-12, 1e-6)]
    first = router.compare_streams(*pair).first
    assert (first.scope, first.detail) == ("act2", "epsilon=1e-12 against 1e-06")
    assert router.compare_streams(*pair, rtol=1e-3).ok
    assert router.compare_streams(*pair, atol=1e-3).ok


@pytest.mark.parametrize("tolerance", ["rtol", "atol"])
def test_a_setting_is_blamed_only_if_its_lasting_effect_is_past_the_tolerance(tolerance):
    """The updates differ by half, which moves the result, of about 1, by 5e-4."""
    inputs = {"x": np.ones(100, np.float32)}
    pair = [router.capture(lambda x, rate=rate: x - ops.abs(x) * rate, inputs["x"]) for rate in (1e-3, 1.5e-3)]
    assert router.compare_streams(*pair, inputs, **{tolerance: 1e-4}).first.detail == "rhs=0.001 against 0.0015"
    assert router.compare_streams(*pair, inputs, **{tolerance: 1e-3}).ok


def test_a_wrong_layout_is_blamed():
    first = router.compare_streams(network(ops.relu, rows=32), network(lambda x: ops.relu(x).T, rows=32)).first
    assert first.scope == "act2"


def test_streams_with_nothing_in_common_are_not_ok():
    report = router.compare_streams(network(), network(rows=8))
    assert (report.ok, report.first) == (False, None)
    assert str(report).startswith("Too little could be paired")
    assert "Not compared: 8 of the 8 computing ops of a" in str(report)


def test_inputs_pair_by_position_and_are_converted():
    a = router.capture(lambda x, y: x - y, ir.Spec(3), ir.Spec(3))
    b = router.capture(lambda u, v: u - v, ir.Spec(3, "bf16"), ir.Spec(3, "bf16"))
    assert router.compare_streams(a, b, {"x": np.float32([1, 2, 3]), "v": np.float32([0, 1, 1])}).ok
    assert not router.compare_streams(a, b, {"x": np.float32([1001] * 3), "v": np.float32([1000] * 3)}).ok
    with pytest.raises(router.CaptureError, match="there is no input 'z'"):
        router.compare_streams(a, b, {"z": 1})
    with pytest.raises(router.CaptureError, match="must be f32"):
        router.compare_streams(a, b, {"x": np.float32([1])})
    with pytest.raises(ir.OpstreamError, match="takes a Graph"):
        router.compare_streams(a, "b.ops")


def test_a_memory_limit_holds():
    with pytest.raises(ir.OpstreamError, match="memory"):
        router.compare_streams(network(), attrs.evolve(network(), max_memory=1000))


def test_memory_follows_the_live_tensors():
    def chain(x):
        for _ in range(100):
            x = ops.sin(x)
        return x

    size = 1 << 17
    a, b = (router.capture(chain, ir.Spec(size, dtype)) for dtype in ("f32", "f16"))
    tracemalloc.start()
    try:
        assert router.compare_streams(a, b).ok
        assert tracemalloc.get_traced_memory()[1] < 25 * 4 * size
    finally:
        tracemalloc.stop()
