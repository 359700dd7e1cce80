"""The pass that finds masks and shared heads which a model has spelled out."""

import numpy as np
import pytest
import torch

import ir
import router
from router import Client, ops
from router.graph_cache import without_constants
from runners import TorchRunner

LATER = np.triu(np.ones((3, 5), bool), 3)


def prepared_attention(graph):
    runner = TorchRunner()
    constants = {one.ir.id: runner.upload(one.numpy()) for one in graph.constants.values()}
    with runner.running():
        found = runner.optimize_graph(without_constants(graph), constants).ops
    return next(op for op in found if isinstance(op, ir.AttentionOpIr))


@pytest.mark.parametrize(
    ("hidden", "is_causal", "has_mask"),
    [
        (np.zeros((3, 1), bool), False, False),
        (LATER, True, False),
        (np.stack([LATER, LATER]), True, False),
        (np.stack([LATER, ~LATER]), False, True),
        (np.triu(np.ones((3, 5), bool), 1), False, True),
        (LATER[:1], False, True),
    ],
)
def test_a_constant_mask(hidden, is_causal, has_mask, normal):
    query, key = normal(4096, 2, 3, 4), normal(4096, 2, 5, 4)  # The broadcast mask is too large to fold.

    def function(query, key):
        return ops.attention(query, key, key, ~query.client.tensor(~hidden).expand((4096, 2, 3, 5)))

    graph = router.capture(function, query, key)
    op = prepared_attention(graph)
    assert (op.options.is_causal, op.mask is not None) == (is_causal, has_mask)
    expected = torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, (query, key, key, ~hidden)))
    np.testing.assert_allclose(Client("torch").run(graph, query, key), expected, atol=1e-5)


@pytest.mark.parametrize(("axis", "key_heads"), [(2, 2), (1, 4)], ids=["each head in turn", "all heads in turn"])
def test_repeated_heads(axis, key_heads, normal):
    query, key = normal(1, 4, 3, 8), normal(1, 2, 5, 8)

    def repeated(x):
        return x.unsqueeze(axis).expand((1, 2, 2, 5, 8)).reshape((1, 4, 5, 8))

    graph = router.capture(lambda query, key: ops.attention(query, repeated(key), repeated(-key)), query, key)
    assert prepared_attention(graph).key.shape[1] == key_heads
    key_copies = repeated(torch.tensor(key))
    expected = torch.nn.functional.scaled_dot_product_attention(torch.tensor(query), key_copies, -key_copies)
    np.testing.assert_allclose(Client("torch").run(graph, query, key), expected, atol=1e-5)
