"""The verifier refuses a graph that is not well formed, and so does saving."""

import attrs
import pytest

import ir
import router

BREAKAGES = {
    "ops out of order": (lambda graph: {"ops": graph.ops[::-1]}, "before it is defined"),
    "an op twice": (lambda graph: {"ops": graph.ops * 2}, "a second time"),
    "an output that nothing makes": (lambda graph: {"ops": graph.ops[:-1]}, "an output uses"),
    "a missing constant": (lambda graph: {"constants": {}}, r"op 0 \(linear\)"),
    "an input of another shape": (
        lambda graph: {"inputs": {"x": attrs.evolve(graph.inputs["x"], shape=(9, 3))}},
        r"f32\[2,3\].*f32\[9,3\]",
    ),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.parametrize("check", [ir.verify, ir.dumps])
def test_a_broken_graph_is_refused(dense, breakage, check):
    check(dense.graph)
    changes, message = BREAKAGES[breakage]
    with pytest.raises(ir.InvalidOpError, match=message):
        check(attrs.evolve(dense.graph, **changes(dense.graph)))


def test_an_op_that_breaks_its_own_rule_is_refused():
    graph = router.capture(router.ops.relu, ir.Spec((2,), "f32"))
    (op,) = graph.ops
    grown = attrs.evolve(op.outputs[0], shape=(3,))
    op = op.rewired(lambda tensor: grown if tensor.id == grown.id else tensor)
    with pytest.raises(ir.InvalidOpError, match="relu: its rule"):
        ir.verify(attrs.evolve(graph, ops=[op], outputs={"output": grown}))


def test_an_op_is_frozen_and_slotted(dense):
    for op in dense.graph.ops:
        assert not hasattr(op, "__dict__")
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            op.origin = None
