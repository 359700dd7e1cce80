"""What a notebook shows for a graph."""

from xml.etree import ElementTree

import attrs
import numpy as np

import ir
import router


def sections(graph):
    """The lines under each title."""
    root = ElementTree.fromstring(graph._repr_html_().replace("<details open>", "<details>"))
    assert {element.tag for element in root.iter()} == {"div", "strong", "details", "summary", "pre"}
    return {part.findtext("summary"): part.findtext("pre").splitlines() for part in root.iter("details")}


def test_it_shows_each_part_without_reading_a_weight():
    with router.Client() as closed:
        weight = closed.tensor(np.ones((16, 32), np.float32), name="weight")
        graph = router.capture(lambda x: {"y": x @ weight}, ir.Spec((2, 16), "f32"))
    assert sections(graph) == {
        "inputs (1)": ["x: f32[2,16]"],
        "constants (1; 2.00 KiB)": ["weight: f32[16,32]"],
        "ops (1)": [f"%1: f32[2,32] = matmul(x, weight)    # {graph.ops[0].origin}"],
        "outputs (1)": ["y: f32[2,32] = %1"],
    }


def test_names_scopes_and_file_names_stay_text(client):
    markup = "</pre><b>&amp;\x1b"
    weight = client.tensor([1.0], "f32", name=f"w{markup}")
    add = router.scope(f"s{markup}")(eval(compile("lambda a, b: a + b", "f<i>.py", "eval")))
    graph = router.capture(lambda x: {f"y{markup}": add(x[markup], weight)}, {markup: weight})
    shown = "\n".join(line for lines in sections(graph).values() for line in lines)
    for text in ("x.", "w", "s", "y"):
        assert rf"{text}</pre><b>&amp;\x1b" in shown
    assert "f<i>.py" in shown


def test_a_large_graph_shows_its_two_ends():
    x = ir.TensorIr(0, (), ir.DType.F32)
    ops = [ir.NegOpIr.create(x, lambda: 1)] * 99_999 + [ir.ExpOpIr.create(x, lambda: 2)]
    graph = ir.Graph(ops, {"x" * 10_000: x}, {f"y{index}": x for index in range(1000)})
    lines = sections(graph)["ops (100,000)"]
    assert (len(lines), lines[25]) == (51, "... 99,950 more ...")
    assert "neg(" in lines[0]
    assert "exp(" in lines[-1]
    assert len(graph._repr_html_()) < 40_000


def test_named_sizes_and_state():
    graph = router.capture(lambda x: x.sum(0) + np.ones(2, np.float32), ir.Spec((ir.Dim("rows", max=9), 2)))
    found = sections(attrs.evolve(graph, state={"constant0": graph.outputs["output"]}))
    assert found["named sizes (1)"] == ["rows (1 to 9)"]
    assert found["state (1)"] == ["constant0: f32[2], next %2"]
    assert found["constants (0; 0 B)"] == []
