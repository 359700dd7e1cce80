"""Each op, as an earlier release saved it, still opens and gives the result that is stored with it."""

from pathlib import Path

import pytest

import ir
from runners.testing.agreement import disagreement
from runners.testing.table import ROWS

FILES = sorted((Path(__file__).parents[1] / "golden").glob("*_ops.ops"))


def test_each_op_is_in_a_golden_file():
    held = {op.name for path in FILES for op in ir.load(path).ops}
    assert held == set(ROWS), "for a new op, add a file with tests/golden/write_ops.py"


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_stored_results(client, path):
    graph = ir.load(path)
    results = client.run(graph)
    assert results.keys() == graph.expected.keys()
    for key, result in results.items():
        tolerance = 0 if ROWS[key.partition(".")[0]].exact else None
        assert disagreement(result.numpy(), graph.expected[key].numpy(), result.ir, tolerance) is None, key
