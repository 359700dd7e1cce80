"""State as a part of a graph: in files, in passes and in print."""

import copy
import pickle

import attrs
import numpy as np
import pytest

import ir
import router
from ir.passes.pipeline import simplified
from ir.state import first_step, with_explicit_state
from tests.states import history, with_state

ROW = np.array([1, 2, 3], np.float32)


def version_of(graph):
    return int.from_bytes(ir.dumps(graph)[8:12], "little")


@pytest.mark.parametrize(
    "clone", [lambda graph: ir.loads(ir.dumps(graph)), lambda graph: pickle.loads(pickle.dumps(graph)), copy.deepcopy]
)
def test_state_survives_a_round_trip(clone):
    graph = clone(history())
    assert list(graph.state) == ["rows", "count"]
    assert ir.dumps(graph) == ir.dumps(history())
    assert graph != first_step(graph)


def test_only_a_graph_with_state_needs_format_2():
    assert (version_of(history()), version_of(first_step(history()))) == (2, 1)


def test_format_1_cannot_have_state():
    data = bytearray(ir.dumps(history()))
    data[8] = 1
    with pytest.raises(ir.FormatError, match="unknown or out of place"):
        ir.loads(data)


def test_a_recovered_graph_has_all_of_its_state_or_none():
    data = ir.dumps(history())
    assert {len(ir.loads(data[:end], recover=True).state) for end in range(64, len(data) + 1)} == {0, 2}


def test_each_state_is_printed_with_its_next_value():
    assert str(history()).splitlines()[-2:] == ["  next rows = %2", "  next count = %4"]


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [("other", "rows", "'other' needs a constant"), ("rows", "count", r"starts as f32\[4,3\], but .* is i64\[\]")],
)
def test_a_state_needs_a_start_value_like_its_next_one(name, source, message):
    graph = history()
    with pytest.raises(ir.InvalidOpError, match=message):
        ir.verify(attrs.evolve(graph, state={name: graph.state[source]}))


def test_a_next_value_must_be_defined():
    graph = history()
    with pytest.raises(ir.InvalidOpError, match="next value uses handle"):
        ir.verify(attrs.evolve(graph, ops=graph.ops[:-1]))


def test_passes_keep_a_state_that_no_output_needs():
    graph = with_state(lambda state, x: (x + 1, {"last": x * 2}), {"last": ROW}, ROW)
    step = router.stateful(simplified(graph, "eliminate_common_subexpressions"))
    step(ROW)
    assert step.state["last"].tolist() == [2, 4, 6]


def test_explicit_state_goes_in_and_comes_out(client):
    graph = with_explicit_state(history())
    ir.verify(graph)
    assert (list(graph.inputs)[1:], list(graph.outputs)[1:]) == (["rows", "count"], ["next.rows", "next.count"])
    _, state = client.run(graph, ROW)
    total, state = client.run(graph, ROW, **state)
    assert (total.tolist(), state["count"].item()) == ([2, 4, 6], 2)
