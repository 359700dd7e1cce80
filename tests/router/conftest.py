import attrs
import numpy as np
import pytest

import ir
import router
from router import ops

LENGTH = ir.Dim("length", max=16)


class Encoder:
    """A graph whose batch and length are named, with a condition, and the results that NumPy gives for it."""

    weight = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)

    def __init__(self):
        self.graph = self.captured()

    def captured(self, batch="batch", length=LENGTH, most=100):
        def forward(x, mask):
            router.capturing.require(x.shape[0] * x.shape[1] <= most)
            with router.scope("body"):
                hidden = ops.relu(ops.linear(x, self.weight))
            with router.scope("head"):
                return (hidden * ops.unsqueeze(mask, 2)).sum(1) / x.shape[1]

        return router.capture(forward, ir.Spec((batch, length, 3)), ir.Spec((batch, length)))

    def inputs(self, batch, length):
        random = np.random.default_rng(0)
        shapes = {"x": (batch, length, 3), "mask": (batch, length)}
        return {name: random.integers(4, size=shape).astype(np.float32) for name, shape in shapes.items()}

    def expected(self, x, mask):
        return (np.maximum(x @ self.weight, 0) * mask[..., None]).mean(1)


@pytest.fixture
def encoder():
    return Encoder()


@pytest.fixture
def running_total():
    """Makes a graph that adds its state, ``total``, to each row of ``x``, and then adds those rows of ``x`` to that."""

    def make(rows="batch", start=(10, 20)):
        value = np.array(start, np.float32)
        pure = router.capture(lambda x: {"y": x + value, "next": ops.sum(x, 0) + value}, ir.Spec((rows, 2)))
        (constant,) = pure.constants.values()
        outputs, state = {"y": pure.outputs["y"]}, {"total": pure.outputs["next"]}
        return attrs.evolve(pure, outputs=outputs, result=ir.tree.LEAF, constants={"total": constant}, state=state)

    return make
