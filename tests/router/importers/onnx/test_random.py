"""Random ops have ONNX Runtime's distributions, and draw from the graph's seed."""

import numpy as np
import pytest

from tests.distributions import COUNT, assert_drawn_alike
from tests.router.importers.onnx.nodes import imported, parsed, session_of

BODIES = [
    f"y = RandomNormal<shape=[{COUNT}], mean=2.0, scale=3.0, seed=1.0>()",
    "a = RandomNormalLike<seed=1.0>(x)  b = RandomNormalLike<seed=2.0>(x)  y = Add(a, b)",
    f"y = RandomUniform<shape=[{COUNT}], low=-1.0, high=4.0, dtype=11, seed=1.0>()",
    "y = RandomUniformLike<seed=1.0>(x)",
    f"y = Multinomial<sample_size={COUNT}, seed=1.0>(logits)",
    "y = Dropout<seed=1>(x, rate, training)",
    "kept, y = Dropout<seed=1>(x, rate, training)",
]
CONSTANTS = {"logits": np.float32([[0, 1, -np.inf, 2]]), "rate": np.float32(0.3), "training": np.array(True)}


@pytest.mark.parametrize("body", BODIES)
def test_the_distribution_is_onnx_runtimes(client, body):
    model, x = parsed(f"(float[n] x) => (y) {{ {body} }}", **CONSTANTS), np.ones(COUNT, np.float32)
    assert_drawn_alike(client, imported(model), x, *session_of(model).run(None, {"x": x}))


def test_bernoulli(client):
    graph, x = imported(parsed("(float[n] x) => (y) { y = Bernoulli(x) }")), np.full(COUNT, 0.3, np.float32)
    assert_drawn_alike(client, graph, x, (np.arange(COUNT) < 0.3 * COUNT).astype(np.float32))
