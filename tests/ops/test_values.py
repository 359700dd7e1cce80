"""The NumPy runner and the compiled one give each op's defined result."""

import attrs
import numpy as np
import pytest

import ir
from ir.ops.shape import Movement
from runners import testing
from runners.commands import Batch, Upload
from runners.testing.case import samples
from runners.testing.table import ROWS
from tests.table import cases_of, is_small

WINDOWED = [name for name in ROWS if name.startswith(("conv", "max_pool", "avg_pool", "adaptive", "interpolate"))]


@pytest.fixture
def runner(cpu_runner):
    return cpu_runner


EACH_PART = pytest.mark.parametrize(
    ("cpu_runner", "part"),
    [("numpy", None), ("numba", "sample"), pytest.param("numba", "rest", marks=pytest.mark.exhaustive)],
    indirect=["cpu_runner"],
)


@EACH_PART
def test_each_case_in_each_dtype(runner, name, part):
    cases = cases_of(name, part)
    report = testing.check_runner(runner, cases)
    assert report.passed == cases, report


@pytest.mark.parametrize("cpu_runner", ["numpy", pytest.param("numba", marks=pytest.mark.exhaustive)], indirect=True)
@pytest.mark.parametrize("name", [name for name in WINDOWED if "bias" not in name] + ["attention", "cross_entropy"])
def test_drawn_shapes_and_options_in_f64(runner, name):
    for seed in range(1, 6):
        for sample in samples(ROWS[name], ir.DType.F64, batch=1 + seed % 3, seed=seed):
            testing.check(runner, testing.Case(name, sample))


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array.T.copy().T


def backwards_with_gaps(array):
    return np.flip(np.stack([np.flip(array)] * 2, -1)[..., 0]) if array.ndim else array


def broadcast(array):
    """The first sample for all. Unlike the others, this changes the values."""
    return np.broadcast_to(array[:1], array.shape) if array.ndim > 1 else array


def test_read_only_inputs_with_odd_strides(runner, name, cases):
    def laid_out(value, layout):
        if isinstance(value, np.ndarray):
            value = layout(value).view()
            value.flags.writeable = False
        return [laid_out(item, layout) for item in value] if isinstance(value, list) else value

    for case in cases:
        if case.error or (case.op.inputs + case.op.outputs)[0].dtype not in ("f32", "i64"):
            continue
        for layout in (channels_last, backwards_with_gaps, broadcast):
            arguments = {key: laid_out(value, layout) for key, value in case.arguments.items()}
            if layout is not broadcast:
                testing.check(runner, attrs.evolve(case, arguments=arguments, answer=case.expected))
            elif name == "nonzero":
                testing.check(runner, testing.Case(name, arguments | {"size": np.count_nonzero(arguments["x"])}))
            elif case._answer is None:
                testing.check(runner, testing.Case(name, arguments))


@EACH_PART
def test_only_a_movement_returns_memory_that_something_else_holds(runner, name, part):
    """Plans write over results that they take for their own."""
    session = runner.open()
    for case in filter(is_small, cases_of(name, part)):
        if case.error or isinstance(case.op, Movement):
            continue
        again = case.op.rewired(lambda t, op=case.op: attrs.evolve(t, id=t.id + 100) if t in op.outputs else t)
        session.submit(Batch([*map(Upload, case.op.inputs, case.inputs), case.op, again]))
        held = list(case.inputs)
        for tensor in case.op.outputs + again.outputs:
            result = session.read(tensor)
            assert not any(np.shares_memory(result, other) for other in held), case
            overlapping = result.size and any(
                n > 1 and not step for n, step in zip(result.shape, result.strides, strict=True)
            )
            assert not overlapping, case
            held.append(result)
