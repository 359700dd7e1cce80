"""Files saved by earlier releases still open and run. A golden file is never written again."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir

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
