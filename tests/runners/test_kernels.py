"""A runner is a table of kernels, which a subclass inherits and overrides."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
import runners
from router import Client, ops


@pytest.fixture
def custom():
    class Custom(runners.NumpyRunner): ...

    return Custom


@pytest.fixture(params=["live", "replayed"])
def run(request):
    def run(runner, fn, x):
        with Client(runner) as client:
            if request.param == "live":
                return fn(client.tensor(x)).numpy()
            return client.run(router.capture(fn, x), x).numpy()

    return run


def test_an_override_holds_in_its_class_and_below_but_not_above(custom, run):
    class Child(custom): ...

    custom.kernel(ir.ReluOpIr)(lambda op, x: x + 100)
    x = np.array([-1.0])
    results = [run(runner, lambda x: ops.relu(x * 2) * 3, x).item() for runner in (custom(), Child(), "numpy")]
    assert results == [294, 294, 0]


def test_a_kernel_gets_inputs_in_field_order_with_none_for_an_absent_one(custom, run, dense):
    calls = []

    @custom.kernel(ir.LinearOpIr)
    def linear(op, x, weight, bias):
        calls.append((op.name, x.tolist(), weight.tolist(), bias))
        return x @ weight

    run(custom(), lambda x: ops.linear(x, dense.weight), dense.x)
    assert calls == [("linear", dense.x.tolist(), dense.weight.tolist(), None)]


def test_a_kernel_returns_several_outputs_as_a_tuple(custom, run):
    custom.kernel(ir.MaxPool2dWithIndicesOpIr)(lambda op, x: (x[..., :1, :1], np.full((1, 1, 1, 1), 7)))
    assert run(custom(), lambda x: ops.max_pool2d_with_indices(x, 2).indices, np.ones((1, 1, 2, 2))).item() == 7


@pytest.mark.parametrize("name", ["Conv2d", "BatchNorm", "Add", "Relu", "MaxPool2d", "AdaptiveAvgPool2d"])
def test_no_optimisation_bypasses_an_override(custom, run, normal, name):
    import torch
    from torch.nn import functional

    x, weight = normal(2, 3, 6, 4), normal(3, 3, 3, 3)
    gamma, beta, mean, variance = normal(3), normal(3), normal(3), normal(3) ** 2 + 1
    stages = {
        "Conv2d": lambda y: functional.conv2d(y, torch.tensor(weight), padding=1),
        "BatchNorm": lambda y: functional.batch_norm(y, *map(torch.tensor, (mean, variance, gamma, beta))),
        "Add": lambda y: y + torch.tensor(x),
        "Relu": functional.relu,
        "MaxPool2d": lambda y: functional.max_pool2d(y, 2),
        "AdaptiveAvgPool2d": lambda y: functional.adaptive_avg_pool2d(y, 1),
    }
    sound = stages[name]
    stages[name] = lambda y: sound(y) * 2 + 1
    custom.kernel(getattr(ir, f"{name}OpIr"))(lambda op, y, *_: stages[name](torch.tensor(y)).numpy())

    def block(x):
        y = ops.batch_norm(ops.conv2d(x, weight, padding=1), gamma, beta, mean, variance)
        return ops.adaptive_avg_pool2d(ops.max_pool2d(ops.relu(y + x), 2), 1)

    expected = torch.tensor(x)
    for stage in stages.values():
        expected = stage(expected)
    assert_allclose(run(custom(), block, x), expected.numpy(), atol=1e-4)


def test_an_override_may_return_its_input(custom, run):
    custom.kernel(ir.ExpOpIr)(lambda op, x: x)

    def program(x):
        y = x * 2
        return ops.relu(ops.exp(y) + 1) + y

    assert run(custom(), program, np.full(10_000, 3.0))[0] == 13


def test_an_override_may_return_an_array_that_it_keeps(custom, run):
    table = np.ones(10_000)
    custom.kernel(ir.ExpOpIr)(lambda op, x: table)
    assert_array_equal(run(custom(), lambda x: (ops.exp(x) + 1) * 2, np.zeros(10_000)), 4)
    assert_array_equal(table, 1)


@pytest.mark.parametrize("wrong", [np.ones(3), np.ones(2, np.int64), None], ids=["shape", "dtype", "nothing"])
def test_a_result_that_is_not_what_the_op_declares_is_an_error(custom, run, wrong):
    custom.kernel(ir.ExpOpIr)(lambda op, x: wrong)
    with pytest.raises(runners.ExecutionError, match="exp"):
        run(custom(), ops.exp, np.ones(2))


def test_a_float_result_is_rounded_to_the_declared_type(custom, run):
    custom.kernel(ir.ExpOpIr)(lambda op, x: np.full(2, 0.1))
    assert_array_equal(run(custom(), ops.exp, np.ones(2, np.float16)), np.full(2, 0.1, np.float16), strict=True)
