"""Layers that are spelled out become one op, and near misses stay as they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ir
import router
from ir.passes.pipeline import simplified
from router import ops

RANDOM = np.random.default_rng(0)
GAMMA, BETA = RANDOM.standard_normal((2, 4), np.float32)


def layer_norm(x, axis=-1, power=2.0, gamma=GAMMA):
    centred = x - ops.mean(x, axis, keepdim=True)
    return centred / ops.sqrt(ops.mean(centred**power, axis, keepdim=True) + 1e-5) * gamma + BETA


def gelu(x, divisor=1.4142135381698608, other=None):
    return (x if other is None else x + other) * (ops.erf(x / divisor) + 1.0) * 0.5


def attention(x, axis=-1, fill=-3.4028234663852886e38, heads=2, weights=False, floats=False):
    first = x[:, :1, None, :, 0]
    bias = first * 2.0 if floats else ops.cast(first > 0, "f32") * fill
    found = ops.softmax(x @ (x * 2)[:, :heads].permute(0, 1, 3, 2) / 2.0 + bias, axis)
    return (found @ (x + 1), found) if weights else found @ (x + 1)


@pytest.mark.parametrize(
    ("layer", "change"),
    [
        *((layer, {}) for layer in (layer_norm, gelu, attention)),
        *((layer_norm, change) for change in ({"axis": 1}, {"power": 4.0}, {"gamma": GAMMA[:1]})),
        *((gelu, change) for change in ({"divisor": 1.4}, {"other": 1.0})),
        *((attention, change) for change in ({"axis": 2}, {"fill": -np.inf}, {"heads": 1})),
        *((attention, change) for change in ({"weights": True}, {"floats": True})),
    ],
)
def test_the_result_is_that_of_the_steps(client, layer, change):
    graph = router.capture(lambda x: layer(x, **change), ir.Spec(("batch", 2, "length", 4)))
    restored = simplified(graph, "restore_layers")
    ir.verify(restored)
    assert (layer.__name__ in [op.name for op in restored.ops]) == (not change)
    for shape in [(1, 2, 1, 4), (3, 2, 5, 4)]:
        x = RANDOM.standard_normal(shape, np.float32)
        x[0, 0, :, 0] = 1  # Every key is masked.
        found, expected = client.run(restored, x), layer(client.tensor(x), **change)
        assert_allclose(*[one[0] if "weights" in change else one for one in (found, expected)], atol=1e-5)
