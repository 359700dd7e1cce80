"""Long programs: memory stays flat, and nothing recurses over a graph."""

import sys
import tracemalloc

import numpy as np
import pytest

import ir
import router


def count(x, steps):
    for _ in range(steps):
        x = x + 1
    return x


@pytest.mark.exhaustive
def test_a_million_ops_hold_memory_flat(client):
    x = client.tensor(np.zeros(1, np.int64))
    blocks = []
    for _ in range(10):
        x = count(x, 100_000)
        blocks.append(sys.getallocatedblocks())
    # Keeping one object for each op would add 900,000 blocks; a fuller or emptier queue accounts for the slack.
    assert max(blocks) - blocks[0] < 50_000
    assert x.item() == 1_000_000
    assert client.stats().live_tensors == 1


def test_unread_uploads_do_not_pile_up(client):
    batch = np.ones(1 << 20, np.float32)
    total = client.tensor(batch)
    tracemalloc.start()
    for _ in range(200):
        total = total + batch
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * batch.nbytes
    assert total.numpy()[0] == 201


def test_a_chain_of_100_000_ops_saves_loads_prints_and_replays(client, tmp_path):
    router.capture(lambda x: count(x, 100_000), ir.Spec((1,), "i64")).save(tmp_path / "long.ops")
    graph = ir.load(tmp_path / "long.ops")
    assert len(str(graph).splitlines()) == 100_001
    assert client.run(graph, np.array([5])).item() == 100_005
