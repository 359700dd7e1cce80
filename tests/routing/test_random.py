"""Seeded random programs, under random routes, against NumPy alone."""

import random

import numpy as np
import pytest

import ir
import router
from router import Client, ops

WEIGHT = np.random.default_rng(1).normal(0, 0.4, (4, 4))
STEPS = [
    lambda a, b: a + b,
    lambda a, b: ops.tanh(a * b),
    lambda a, b: ops.relu(a) - b,
    lambda a, b: ops.sigmoid(a @ b),
    lambda a, b: ops.linear(a, WEIGHT, WEIGHT[0]),
    lambda a, b: ops.softmax(a, 0),
    lambda a, b: ops.gelu(a.T),
    lambda a, b: ops.flip(a, 1),
    lambda a, b: ops.layer_norm(a, WEIGHT[1], epsilon=0.1),
    lambda a, b: ops.concat([ops.split(a, 2)[1], b[::2]]),
    lambda a, b: ops.expand(ops.mean(a, 1, keepdim=True), (4, 4)),
    lambda a, b: ops.conv2d(a.reshape((1, 1, 4, 4)), WEIGHT[None, None, :3, :3], padding=1).reshape((4, 4)),
    lambda a, b: ops.topk(a, 4)[0],
    lambda a, b: ops.where(WEIGHT > 0, a, b),
    lambda a, b: ops.cumsum(ops.tanh(a.client.tensor(WEIGHT)), 0),
]
KEYS = ["add", "t*", "conv*", "*linear*", "s*", "[a-g]*", "scope:a", "scope:b*", ir.MatmulOpIr, ir.ConcatOpIr]
KEYS += [lambda op: len(op.inputs) == 2]


def program(seed, x, y, pause=lambda rng, pool: None):
    """Its outputs may repeat, or be inputs. Some of its ops are dead, and some read constants alone."""
    rng, pool = random.Random(seed), [x, y]
    for _ in range(30):
        with router.scope(rng.choice("abc")):
            pool.append(rng.choice(STEPS)(rng.choice(pool), rng.choice(pool[-3:])))
        if len(pool) > 6:
            del pool[rng.randrange(1, 6)]
        pause(random.Random(rng.random()), pool)
    return [*rng.choices(pool, k=4), pool[-1]]


def now_and_then_read(rng, pool):
    if rng.random() < 0.1:
        rng.choice(pool).numpy()


@pytest.mark.parametrize("seed", range(40))
def test_routes_change_no_result_and_leave_nothing_behind(seed, server, spy):
    rng = random.Random(seed)
    places = ["numpy", "torch", server.address, spy(without=("linear", "softmax", "gelu", "exp", "topk", "mean"))]
    routes = {key: rng.choice(places) for key in rng.sample(KEYS, rng.randint(1, 5))}
    x, y = np.random.default_rng(seed).standard_normal((2, 4, 4))
    with Client() as plain:
        expected = [out.numpy() for out in program(seed, plain.tensor(x), plain.tensor(y))]

    with Client(rng.choice(places), routes) as client:
        graph = router.capture(lambda x, y: program(seed, x, y), x, y)
        live = program(seed, client.tensor(x), client.tensor(y), now_and_then_read)
        for outputs in (live, client.run(graph, x, y), client.run(graph, x, y)):
            np.testing.assert_allclose([out.numpy() for out in outputs], expected, rtol=1e-9, atol=1e-9)

        before = client.stats().moved_bytes
        outputs = client.run(graph, x, y)
        client.sync()
        assert client.stats().moved_bytes - before == client.explain(graph).bytes_moved

        del live, outputs, graph
        client.sync()
        stats = client.stats()
        assert (stats.live_tensors, stats.stored_tensors, stats.stored_bytes) == (0, 0, 0)
