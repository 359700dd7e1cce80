"""Indexing by coordinates, reducing scatters and sampling, with named sizes that may be 0, against ONNX Runtime."""

import numpy as np
import pytest

import ir
import router
import runners
from tests.router.importers.onnx.nodes import Fed, assert_node_agrees, model_of, whole

SIZES = [{"count": 0, "n": 3}, {"count": 1, "n": 3}, {"count": 9, "n": 5}]
COORDINATES = whole(-3, 3, "count", 2, dtype="i8")


def test_gather_nd():
    assert_node_agrees("GatherND", [Fed("n", 3, 2), COORDINATES], SIZES)
    assert_node_agrees("GatherND<batch_dims = 1>", [Fed("n", 3, 2), whole(-3, 3, "n", "count", 1, dtype="i8")], SIZES)


@pytest.mark.recent_reference
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatters(reduction):
    x, attribute = Fed("n", 3, 2), f'<reduction = "{reduction}">'
    assert_node_agrees(f"ScatterND{attribute}", [x, COORDINATES, Fed("count", 2)], SIZES)
    indices = whole(-3, 3, "count", 3, 2, dtype="i8")
    assert_node_agrees(f"ScatterElements{attribute}", [x, indices, Fed("count", 3, 2)], SIZES)


def test_a_coordinate_beyond_its_axis_does_not_land_in_another_row(client):
    graph = router.from_onnx(model_of("GatherND", [Fed(3, 3), whole(0, 3, 1, 2, dtype="i8")]))
    with pytest.raises(runners.ExecutionError, match="index 3 is out of range for a size of 3"):
        client.run(graph, np.zeros((3, 3), "f4"), np.array([[0, 3]])).numpy()


def test_the_number_of_coordinates_must_be_a_number():
    with pytest.raises(ir.UnsupportedOpError, match="its number of coordinates depends on the size 'k'"):
        router.from_onnx(model_of("GatherND", [Fed(3, 3), whole(0, 3, 1, "k", dtype="i8")]))


@pytest.mark.recent_reference
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding):
    for aligned in (0, 1):
        node = f'GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>'
        assert_node_agrees(node, [Fed(2, 2, "n", 4), Fed(2, "count", 3, 2)], SIZES)
