"""On CUDA, kernels take f16 and bf16 as they are, and still give the defined results."""

import numpy as np
import pytest
import torch

import router
from ir import DType
from router import Client, ops
from runners import TorchRunner
from runners.testing import check_runner
from tests.runners.torch.hard_cases import DTYPES, FAMILIES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_hard_cases(gpu, family, dtype):
    report = check_runner(gpu.runner(TorchRunner), family(dtype))
    assert report.passed
    assert not report.failed, report


@pytest.mark.parametrize("options", [{"is_causal": True}, {"mask": ~np.tri(40, dtype=bool)}], ids=["causal", "mask"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
def test_a_bad_key_reaches_only_the_queries_that_see_it(gpu, bad, options):
    ones, key = np.ones((2, 1, 1, 40, 64), np.float32)
    key[0, 0, 30] = bad
    with Client(gpu.runner(TorchRunner)) as client:
        query, key = (client.tensor(x, "bf16") for x in (ones, key))
        found = ops.attention(query, key, query, **options).numpy()[0, 0].astype(np.float32)
    np.testing.assert_allclose(found[:30], 1, rtol=2e-2)
    assert np.isnan(found[30:]).all()


def test_a_models_ops_are_not_widened(gpu, monkeypatch):
    monkeypatch.delattr(TorchRunner, "_cast_value")
    monkeypatch.setattr("runners.table.KernelTable._cast_value", lambda *given: pytest.fail("an op was widened"))
    one, weight = (np.ones(shape, DType.BF16.numpy) for shape in (8, (8, 8, 1, 1)))
    with Client(gpu.runner(TorchRunner)) as client:
        x = ops.batch_norm(ops.conv2d(client.ones((1, 8, 16, 16), "bf16"), weight), one, one, one, one)
        x = ops.layer_norm(ops.gelu(ops.max_pool2d(x, 2)) * 0.1 + 1, one, one)
        x = ops.attention(x, x, x, np.eye(8, dtype=bool), is_causal=True) / 3
        assert ops.softmax(ops.silu(x), -1).torch().unique().tolist() == [1 / 8]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_replay_writes_over_only_what_nothing_else_needs(gpu, dtype):
    def function(x, relu):
        y = x * 2
        left = y[:, :1]
        z = relu(relu(y - 3) + y)
        return z, left + 1, relu(x)

    x = torch.tensor([[1, -2, 4, 8]], dtype=dtype, device=gpu.device)
    with Client(gpu.runner(TorchRunner)) as client:
        graph, ours = router.capture(lambda x: function(x, ops.relu), x), client.tensor(x)
        for _ in range(4):
            torch.testing.assert_close([out.torch() for out in client.run(graph, ours)], function(x, torch.relu))
