"""Recurrent nodes over a named number of steps, against ONNX Runtime."""

import numpy as np
import pytest

from tests.router.importers.onnx.nodes import assert_agrees, imported, normal, parsed, session_of
from tests.router.importers.onnx.test_from_onnx import RECURRENT, recurrent


@pytest.mark.parametrize(
    ("kind", "gates"),
    # ONNX Runtime 1.20's RNN leaves the last state of an empty sequence unwritten.
    [pytest.param("RNN", 1, marks=pytest.mark.recent_reference), ("GRU", 3), ("LSTM", 4)],
)
def test_the_steps_and_the_lengths_are_inputs(kind, gates):
    text = f"""(float[steps, batch, 4] x, int32[batch] lengths, float[2, batch, 3] first) => (y, last) {{
        y, last = {kind}<{RECURRENT}>(x, w, r, b, lengths, first)
    }}"""
    model = parsed(text, **{name: array for name, array in recurrent(gates).items() if name != "n"})
    graph, session = imported(model), session_of(model)
    assert [op.name for op in graph.ops].count("recurrent") == 2
    for steps, lengths in ((1, [1]), (7, [3, 7, 0])):
        batch = len(lengths)
        assert_agrees(graph, session, x=normal(steps, batch, 4), lengths=np.int32(lengths), first=normal(2, batch, 3))
