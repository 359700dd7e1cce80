"""The checks catch each kind of fault that a runner can have."""

import subprocess
import sys

import numpy as np
import pytest

import ir
import runners
from runners import testing
from runners.testing.agreement import disagreement


def runner_with(op_class, kernel):
    class Planted(runners.NumpyRunner): ...

    Planted.kernel(op_class)(kernel)
    return Planted()


@pytest.mark.parametrize(("dtype", "allowed"), [("f64", 1e-9), ("f32", 1e-4), ("f16", 2e-3), ("bf16", 2e-2)])
def test_the_tolerance_is_relative_to_the_largest_magnitude(dtype, allowed):
    tensor, expected = ir.TensorIr(0, (3,), ir.DType(dtype)), np.array([-64, 0, np.inf])

    def off_by(error):
        return disagreement(np.array([-64, 64 * error, np.inf]).astype(tensor.dtype.numpy), expected, tensor)

    assert off_by(0.9 * allowed) is None
    assert "1 of 3 elements differ; at [1]" in off_by(1.1 * allowed)


def test_with_a_floor_the_tolerance_is_relative_to_each_element():
    tensor, expected = ir.TensorIr(0, (3,), ir.DType.F32), np.array([64, 1e-20, 1e-37])

    def off_by(error, floor):
        return disagreement(np.float32(expected * [1, 1 + error, 0]), expected, tensor, floor=floor)

    assert off_by(0.9e-4, floor=0) is None
    assert "1 of 3 elements differ; at [1]" in off_by(1.1e-4, floor=0)
    assert off_by(9e-4, floor=1e-19) is None


@pytest.mark.parametrize(
    ("found", "expected"), [(np.nan, 1), (1, np.nan), (np.inf, -np.inf), (np.inf, np.nan), (1e38, np.inf)]
)
def test_nans_and_infinities_must_match(found, expected):
    tensor = ir.TensorIr(0, (), ir.DType.F32)
    assert "differ" in disagreement(np.array(found, np.float32), np.array(expected, np.float64), tensor)


def test_shapes_and_dtypes_must_match():
    tensor, right = ir.TensorIr(0, (2,), ir.DType.I64), np.zeros(2, np.int64)
    for wrong in (np.zeros(1, np.int64), np.zeros(2, np.int32), np.zeros(2)):
        assert "the op declares i64[2]" in disagreement(wrong, right, tensor)
        assert "the reference gives" in disagreement(right, wrong, tensor)


@pytest.mark.parametrize(
    ("name", "kernel", "complaint"),
    [
        ("relu", lambda op, x: np.where(x > 0, x, np.zeros_like(x)), "it is 0.0, not nan"),
        ("relu", lambda op, x: np.maximum(x, np.zeros_like(x)) + 0 * x.max(), "zero-size array"),
        ("embedding", lambda op, weight, indices: np.take(weight, indices, 0, mode="wrap"), "must fail"),
        ("embedding", lambda op, weight, indices: weight[np.where(indices < 0, 999, indices)], "does not say '-1'"),
        (
            "cumsum",
            lambda op, x: np.cumsum(x, op.dim, op.out.dtype.numpy),
            "it is 2048.0",
        ),
        ("sigmoid", lambda op, x: np.tanh(x.astype(float) / 2) / 2 + 0.5, "it is 0.0, not"),
        ("cumsum", lambda op, x: np.cumsum(x, op.dim, op.out.dtype.compute.numpy), "f32[1000000,2]"),
    ],
)
def test_a_planted_fault_is_reported(name, kernel, complaint):
    cases = list(testing.cases(name))
    report = testing.check_runner(runner_with(type(cases[0].op), kernel), cases)
    assert complaint in str(report)
    assert report.passed
    assert len(report.passed) + len(report.failed) == len(cases)


def test_a_fault_that_only_bound_weights_bring_out():
    class Doubling(runners.NumpyRunner):
        def prepare(self, graph, constants):
            return super().prepare(graph, {handle: 2 * value for handle, value in constants.items()})

    with pytest.raises(AssertionError, match=r"linear\(x=f32\[2,5\].*replayed with 2 of 3 inputs bound"):
        testing.check(Doubling(), next(testing.cases("linear")))


def test_a_kernel_that_changes_its_input():
    def clobbering(op, x):
        return np.abs(x.base, out=x.base)

    with pytest.raises(AssertionError, match="changed an input"):
        testing.check(runner_with(ir.AbsOpIr, clobbering), testing.Case("abs", {"x": np.array([-1.0, 2.0])}))


def test_a_declined_op_is_no_failure():
    cases = list(testing.cases("add"))
    report = testing.check_runner(runners.Runner(), cases)
    assert str(report) == f"0 passed, {len(cases)} declined, 0 failed"
    with pytest.raises(ir.UnsupportedOpError, match="no kernel"):
        testing.check(runners.Runner(), cases[0])


def test_torch_is_needed_only_for_references():
    program = (
        "import sys; sys.modules['torch'] = None; import runners.testing as testing, runners\n"
        "case = next(testing.cases('relu')); print(case); testing.check_runner(runners.NumpyRunner(), [case])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.stdout.startswith("relu(x=f32[2,3,")
    assert "MissingDependencyError: torch cannot be imported" in done.stderr
