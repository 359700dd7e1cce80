"""A small model with a named size, for the tests of what its sizes share."""

import numpy as np
from numpy.testing import assert_array_equal

import ir
import router
from router import ops


class SizedLayers:
    """Two layers over any number of rows, which use a weight only once it is folded. Whole numbers make it exact."""

    def __init__(self, side):
        self.weight = weight = np.random.default_rng(side).integers(-1, 2, (side, side)).astype(np.float32)

        def forward(x):
            held = x.client.tensor(weight)
            return ops.linear(ops.relu(ops.linear(x, held * 2)), held.transpose(0, 1)) + x.shape[0]

        self.graph = router.capture(forward, ir.Spec(("rows", side)))

    def input(self, rows):
        return np.random.default_rng(rows).integers(-1, 2, (rows, len(self.weight))).astype(np.float32)

    def expected(self, x):
        return (x @ self.weight * 2).clip(0) @ self.weight.T + len(x)

    def check(self, client, rows):
        x = self.input(rows)
        assert_array_equal(client.run(self.graph, x).numpy(), self.expected(x))
