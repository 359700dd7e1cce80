"""Files saved by earlier releases still open and run. A golden file is never written again."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.mark.parametrize("mmap", [False, True])
def test_format_version_1(client, normal, mmap):
    import torch
    from torch.nn import functional

    graph = ir.load(GOLDEN / "v1_classifier.ops", mmap=mmap)
    assert (graph.ops[0].origin.file, graph.ops[0].origin.scope) == ("classifier.py", "stem")
    x, bias = normal(2, 2, 8, 8), normal(4)
    out = client.run(graph, x, {"bias": bias})

    y = functional.conv2d(torch.tensor(x), torch.arange(54.0).sin().reshape(3, 2, 3, 3), stride=2, padding=1)
    channels = torch.tensor([1.0, 2.0, 3.0])
    y = functional.batch_norm(y, channels / 4, channels, channels / 2, -channels / 8, eps=0.01).relu()
    y, indices = functional.max_pool2d(y, 2, return_indices=True)
    logits = y.mean((2, 3)) @ torch.arange(12.0).cos().reshape(3, 4) + torch.tensor(bias)
    assert_allclose(out["probabilities"].numpy(), (logits * 0.5).softmax(-1).numpy(), atol=1e-5)
    assert_array_equal(out["extras"][0].numpy(), indices.numpy(), strict=True)
    assert out["extras"][1].numpy().astype(np.float32).tolist() == [1.5, -2]
    assert out["extras"][1].dtype == ir.DType("bf16")


@pytest.mark.parametrize("mmap", [False, True])
def test_a_recording_of_format_version_2(client, mmap):
    """Two steps of SGD at a rate of 0.25 on ``(w * x) ** 2``, from w = 3 with x = 1, and a Cholesky factor of w."""
    graph = ir.load(GOLDEN / "v2_recording.ops", mmap=mmap)
    stored = [(value.label, value.numpy().item()) for value in graph.stored.values()]
    assert stored == [
        ("output of 0", 3),
        ("gradient of 0.weight", 6),
        ("output of 0", 1.5),
        ("gradient of 0.weight", 3),
    ]
    outputs = {name: tensor.item() for name, tensor in client.run(graph).items()}
    assert outputs == pytest.approx({"output.0": 9, "output.1": 2.25, "output.2": 0.75**0.5, "0.weight": 0.75})
    marks = {(op.origin.step, op.origin.backward) for op in graph.ops if op.origin.scope == "0"}
    assert marks == {(1, False), (1, True), (2, False), (2, True)}
    assert graph.ops[-1].name == "aten.linalg_cholesky_ex"


@pytest.mark.parametrize("mmap", [False, True])
def test_named_sizes_of_format_version_2(client, normal, mmap):
    graph = ir.load(GOLDEN / "v2_sizes.ops", mmap=mmap)
    assert graph.dims == {"batch": ir.Dim("batch"), "length": ir.Dim("length", 0, 64), "rows": ir.Dim("rows")}
    for batch, length, rows in [(1, 2, 3), (4, 7, 4), (2, 64, 1)]:
        x, y = normal(batch, length, 3), normal(rows)
        out = client.run(graph, x, y)
        assert_allclose(out["last"].numpy(), x[:, -2] @ np.arange(6).reshape(3, 2) * y[:, None], atol=1e-5)
        pairs = x[:, : length // 2 * 2].reshape(batch, -1, 6).sum(2) / length
        assert_allclose(out["pairs"].numpy(), pairs, atol=1e-5)
        assert out["positions"].tolist() == list(range(length - 1, -1, -2))
    with pytest.raises(router.CaptureError, match=r"length=1 does not suit slice at named\.py:8"):
        client.run(graph, normal(1, 1, 3), y)


@pytest.mark.parametrize("mmap", [False, True])
def test_state_of_format_version_2(client, mmap):
    """It adds its input's rows to a total, from [1, 2], counts its calls from 10, and gives twice the total."""
    step = router.stateful(ir.load(GOLDEN / "v2_state.ops", mmap=mmap), client)
    assert [step(np.ones((rows, 2), np.float32)).tolist() for rows in (3, 1)] == [[8, 10], [10, 12]]
    assert {name: value.tolist() for name, value in step.state.items()} == {"total": [5, 6], "calls": 12}


@pytest.mark.parametrize("mmap", [False, True])
def test_sizes_that_depend_on_data_of_format_version_2(client, mmap):
    """It gives the distinct positive elements, and a range up to the first of those."""
    graph = ir.load(GOLDEN / "v2_data_sizes.ops", mmap=mmap)
    assert list(graph.data_dims) == ["count", "count_2", "steps"]
    assert [one.tolist() for one in client.run(graph, [5, -1, 3, 5])] == [[3, 5], [0, 1, 2]]
    with pytest.raises(router.CaptureError, match="count_2=0 does not suit slice"):
        client.run(graph, [0])
