import json
import re

import attrs
import numpy as np
import pytest

import ir
import router
from ir.graph_data import StoredValue
from router import ops
from router.tools.dot import to_dot


def page_data(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def test_writes_a_page_named_after_the_stream(opstream, folder):
    assert "dense.html" in opstream("view", "dense.ops").stdout
    assert (folder / "dense.html").read_text() == router.view(ir.load("dense.ops"), title="dense.ops")


@pytest.mark.parametrize(
    ("options", "colourings", "keys"),
    [
        ([], [], []),
        (["--runner", "numpy"], ["runner"], ["routing"]),
        (["--profile"], ["time"], ["seconds"]),
        (["--values", "--input", "x.npy"], ["magnitude"], []),
        (["--compare", "numpy", "--input", "x.npy"], ["error"], ["errors"]),
        (
            ["--route", "relu=numpy", "--profile", "--compare", "numpy"],
            ["runner", "time", "error"],
            ["routing", "seconds", "errors"],
        ),
    ],
)
def test_colourings(opstream, folder, options, colourings, keys):
    report = json.loads(opstream("view", "dense.ops", "--output", "page.html", "--json", *options).stdout)
    page = folder / "page.html"
    assert report == {"output": "page.html", "bytes": page.stat().st_size, "op_count": 3, "colourings": colourings}
    data = page_data(page)
    assert [key for key in ("routing", "seconds", "errors") if key in data] == keys
    assert all(len(data[key]) == 3 and None not in data[key] for key in keys)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--output", "dense.ops"], "the file being read"),
        (["--output", "missing/page.html"], "can't write"),
        (["--input", "x.npy"], "add --profile or --compare"),
        (["--compare", "nonesuch"], "nonesuch"),
        (["--compare", "absent.onnx"], "absent.onnx"),
        (["dense.ops", "--compare", "numpy"], "one thing to compare"),
        (["--rtol", "0.1"], "add --compare"),
    ],
)
def test_bad_input_loses_nothing(opstream, folder, options, cause):
    (folder / "dense.html").write_text("an earlier page")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert cause in opstream("view", "dense.ops", *options, status=2).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("other", [["changed.ops"], ["--compare", "changed.ops"], ["--compare", "changed.onnx"]])
def test_two_files_are_compared(opstream, folder, other):
    def model(activation):
        return router.capture(lambda x: activation(x * 2 + 1).exp(), ir.Spec((64,)))

    model(ops.tanh).save("model.ops")
    model(ops.sigmoid).save("changed.ops")
    (folder / "changed.onnx").write_bytes(router.to_onnx(model(ops.sigmoid)).SerializeToString())
    assert "The streams part" in opstream("view", "model.ops", *other).stderr
    assert page_data(folder / "model.html")["findings"][0][0] == 2
    assert "being read" in opstream("view", "model.ops", *other, "--output", other[-1], status=2).stderr


def test_a_file_with_a_runners_name_does_not_hide_the_runner(opstream, folder):
    (folder / "numpy").mkdir()
    opstream("view", "dense.ops", "--compare", "numpy", "--rtol", "0.125")
    assert "0.125" in page_data(folder / "dense.html")["comparison"]["notes"][0]


def test_a_runner_is_compared_with_what_a_recording_stored(opstream, folder):
    x = np.float32([1, 4, 9])
    graph = router.capture(lambda x: ops.sqrt(x) + 1, x)
    root = graph.ops[0].outputs[0]
    stored = {root.id: StoredValue(root, np.float32([1, 2, 4]))}
    attrs.evolve(graph, defaults={"x": ir.Constant(graph.inputs["x"], x)}, stored=stored).save("run.ops")
    assert "first at op #0" in opstream("view", "run.ops", "--compare", "numpy").stderr
    assert opstream("view", "run.ops", "--runner", "numpy", "--compare", "numpy").stderr == ""


def test_values_come_from_the_given_input(opstream, folder):
    np.save("v.npy", np.float32([1, 4, 9]))
    router.capture(ops.sqrt, ir.Spec((3,))).save("root.ops")
    opstream("view", "root.ops", "--values", "--input", "v.npy")
    result = page_data(folder / "root.html")["values"]["tensors"][-1]
    assert (result["low"], result["mean"], result["high"]) == pytest.approx((1, 2, 3))


def test_inspect_writes_dot(opstream, dense):
    assert opstream("inspect", "dense.ops", "--dot", "--scope", "head").stdout == to_dot(dense.graph, scopes=["head"])
    assert "leave out" in opstream("inspect", "dense.ops", "--dot", "--json", status=2).stderr
