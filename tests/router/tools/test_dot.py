import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import ir
import router
from router.tools.dot import to_dot

pytestmark = pytest.mark.skipif(not shutil.which("dot"), reason="these tests need Graphviz's dot on PATH")


def render(text, form):
    result = subprocess.run(["dot", f"-T{form}"], input=text.encode(), capture_output=True, check=True)
    assert result.stderr == b""
    return result.stdout


def structure(text):
    """The edges and the clusters that Graphviz finds in `text`."""
    drawing = json.loads(render(text, "json"))
    names = [thing["label"].split("\\n")[0] for thing in drawing["objects"]]
    clusters = {thing["label"]: [names[n] for n in thing["nodes"]] for thing in drawing["objects"] if "nodes" in thing}
    return {(names[edge["tail"]], names[edge["head"]]) for edge in drawing["edges"]}, clusters


def test_ops_are_joined_and_scopes_are_clusters(dense):
    edges, clusters = structure(to_dot(dense.graph))
    assert edges == {("x", "linear"), ("linear", "relu"), ("relu", "mul"), ("mul", "output")}
    assert clusters == {"body": ["linear", "relu"], "head": ["mul"]}


def test_a_part_of_the_graph(dense):
    assert structure(to_dot(dense.graph, scopes=["head"])) == ({("mul", "output")}, {"head": ["mul"]})


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in ('"]; a -> b; "', "ends in \\", r"\N \G \l", "<b>&amp;<script>", "名😀")),
        ("\x1b[2J\n", r"\x1b[2J\n"),
        pytest.param("x" * 20_000, "x" * 200 + "...", id="long"),
    ],
)
def test_names_are_shown_as_text(name, shown):
    def program(x):
        with router.scope(name):
            return x + 1

    graph = router.capture(program, ir.Spec((2,)))
    text = to_dot(ir.Graph(graph.ops, {name: graph.inputs["x"]}, graph.outputs))
    texts = [element.text for element in ElementTree.fromstring(render(text, "svg")).iterfind(".//{*}text")]
    assert sorted(texts) == sorted([shown, shown, "add", "output", *["f32[2]"] * 3])


def test_named_sizes_and_state(running_total):
    text = to_dot(running_total())
    assert {("total", "add"), ("add", "next.total")} <= structure(text)[0]
    assert b"batch (1 or more)" in render(text, "svg")
