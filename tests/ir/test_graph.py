"""Graphs as Python objects: they can be pickled and copied, wherever their weights lie."""

import copy
import pickle

import attrs
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from ir.schema import Role
from ir.unknown import unknown_class


def pickled(graph):
    return pickle.loads(pickle.dumps(graph))


each_copier = pytest.mark.parametrize("copier", [pickled, copy.deepcopy])


@each_copier
def test_a_copy_of_a_mapped_graph_needs_no_file(copier, client, dense, tmp_path):
    stored = attrs.evolve(
        dense.graph,
        defaults={"x": ir.Constant(dense.graph.inputs["x"], dense.x)},
        expected={"output": ir.Constant(dense.graph.outputs["output"], dense.expected)},
    )
    stored.save(path := tmp_path / "net.ops")
    graph = copier(ir.load(path, mmap=True, max_memory="1G"))
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert (graph, str(graph), graph.max_memory) == (stored, str(stored), 2**30)
    assert_array_equal(client.run(graph).numpy(), dense.expected, strict=True)


@each_copier
def test_damage_in_a_mapped_weight_is_not_copied(copier, dense, tmp_path):
    (tmp_path / "net.ops").write_bytes(ir.dumps(dense.graph).replace(dense.bias.tobytes(), bytes(8)))
    graph = ir.load(tmp_path / "net.ops", mmap=True)
    with pytest.raises(ir.FormatError, match="damaged"):
        copier(graph)


def test_a_weight_on_a_client_is_pickled_by_value_and_copied_by_reference(client, dense):
    with router.Client() as owner:
        weight = owner.tensor(dense.weight) * 2
        graph = router.capture(lambda x: x @ weight, dense.x)
        assert copy.deepcopy(graph).constants["constant0"].source.tensor is weight
        graph = pickled(graph)
    assert_array_equal(client.run(graph, dense.x).numpy(), dense.x @ dense.weight * 2, strict=True)


@each_copier
def test_an_unknown_op_survives(copier):
    x, y = (ir.TensorIr(handle, (2,), ir.DType.F32) for handle in range(2))
    kind = unknown_class("mystery", [("x", Role.INPUT), ("how", Role.OPTION), ("outs", Role.OUTPUTS)])
    graph = ir.Graph([kind(x, "well", (y,), origin=ir.Origin("net.py", 3))], {"x": x}, {"y": y})
    assert ir.dumps(copier(graph)) == ir.dumps(graph)
