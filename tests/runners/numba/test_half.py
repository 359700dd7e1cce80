"""Half precision, which kernels load and store as it is."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import ir
import router
from router import Client, ops
from runners.numba.compiler.machine import TARGET
from tests.compiled import replayed

F16 = pytest.param(ir.DType.F16, torch.float16, marks=pytest.mark.skipif(not TARGET.converts_f16, reason="needs F16C"))
halves = pytest.mark.parametrize(("dtype", "theirs"), [F16, (ir.DType.BF16, torch.bfloat16)])


@halves
def test_each_fused_step_rounds_its_result(runner, normal, dtype, theirs):
    """Whole numbers make the product exact in f32, but not in half precision."""

    def layer(x, weight, other):
        return ((x @ weight) * other + other) / 3 - other

    arrays = [array.astype(dtype.numpy) for array in ((normal(9, 40) * 30).round(), (normal(40, 37) * 9).round())]
    arrays.append(normal(9, 37).astype(dtype.numpy))
    wide = [torch.tensor(array.astype(np.float32)) for array in arrays]
    other = wide[2].to(theirs)
    expected = ((wide[0] @ wide[1]).to(theirs) * other + other) / 3 - other
    assert not torch.equal(layer(*wide).to(theirs), expected)
    assert_array_equal(replayed(runner, layer, *arrays).astype(np.float32), expected.float())
    assert (runner.programs, runner.fallbacks) == ([["matmul", "mul", "add", "div", "sub"]], [])


@halves
def test_every_number_is_loaded_and_every_tie_is_rounded(runner, dtype, theirs):
    bits = np.arange(1 << 16).astype(np.int16)
    numbers = torch.tensor(bits).view(theirs).float()
    ties = numbers[:-1] / 2 + numbers[1:] / 2
    edges = torch.tensor([65519.9, 65520, 3.4e38, 1e-45]), torch.tensor([-1, 0x7F800001]).int().view(torch.float32)
    x = torch.cat([ties, ties.nextafter(numbers[:-1]), ties.nextafter(numbers[1:]), *edges])
    loaded, stored = replayed(
        runner, lambda a, b: (ops.cast(a, "f32"), ops.cast(b, dtype)), bits.view(dtype.numpy), x.numpy()
    )
    assert_array_equal(loaded, numbers)
    assert_array_equal(stored.astype(np.float32), x.to(theirs).float())
    assert (runner.programs, runner.fallbacks) == ([["cast"], ["cast"]], [])


@halves
def test_weights_are_not_widened_in_memory(runner, allocated, normal, dtype, theirs):
    table, indices = normal(2048, 1024).round().astype(dtype.numpy), np.array([5, 2047])
    graph = router.capture(lambda i: ops.linear(ops.embedding(table, i), table.T), indices)
    with Client(runner) as client:
        before, found = allocated(), client.run(graph, indices).numpy().astype(np.float32)
        assert allocated() - before < 1.25 * table.nbytes / 2**20  # The panels.
    wide = torch.tensor(table.astype(np.float32))
    assert_array_equal(found, (wide[indices] @ wide.T).to(theirs).float())
    assert not runner.fallbacks
