import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import ir
import router
from router.cli import main


@pytest.fixture(autouse=True)
def model(folder):
    text = '<ir_version: 9, opset_import: ["": 20]> main (float[batch, 2] x) => (float[batch, 2] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")


@pytest.mark.parametrize("shape", ["x=1,2", "batch=1"])
def test_the_stream_replays(opstream, shape):
    result = opstream("import", "model.onnx", "out.ops", "--shape", shape)
    assert result.stdout.splitlines()[1:] == ["  input x: f32[1,2]", "  output y: f32[1,2]"]
    assert router.Client().run(ir.load("out.ops"), np.float32([[3, -1]])).tolist() == [[3, 0]]


def test_json(opstream):
    report = json.loads(opstream("import", "model.onnx", "out.ops", "--shape", "batch=3", "--json").stdout)
    assert (report["file"], report["op_count"]) == ("out.ops", 1)
    assert report["outputs"] == [{"name": "y", "dtype": "f32", "shape": [3, 2]}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.onnx", "dense.ops", "--shape", "rows=1"], "'rows' names no input"),
        (["gone.onnx", "dense.ops"], "can't read gone.onnx"),
        (["dense.ops", "out.ops"], "an opstream stream already"),
        (["model.onnx", "model.onnx", "--shape", "batch=1"], "the file being read"),
        (["model.onnx", "gone/out.ops", "--shape", "batch=1"], "can't write"),
    ],
)
def test_a_failure_changes_no_file(opstream, folder, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in opstream("import", *arguments, status=2).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("shape", ["8,128", "x=8x128", "x=-1"])
def test_a_malformed_shape_is_explained(shape):
    result = CliRunner().invoke(main, ["import", "model.onnx", "out.ops", "--shape", shape])
    assert result.exit_code == 2
    assert "is not NAME=SIZES" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "inspect model.onnx --shape batch=3",
        "replay model.onnx --input rows.npy",
        "replay model.onnx --input rows.npy --batch-size 2 --shape batch=2",
    ],
)
def test_other_commands_take_a_model(opstream, line):
    np.save("rows.npy", np.ones((3, 2), np.float32))
    assert json.loads(opstream(*line.split(), "--json").stdout)["outputs"][0]["shape"] == [3, 2]


def test_a_model_takes_its_open_sizes_from_the_stream_that_it_is_compared_with(opstream):
    opstream("import", "model.onnx", "out.ops", "--shape", "batch=5")
    assert opstream("diff", "model.onnx", "out.ops").stdout == "no differences\n"
    assert "--shape is for an ONNX model" in opstream("inspect", "out.ops", "--shape", "batch=5").stderr


def test_a_model_has_a_memory_limit_and_its_weights_are_not_written_over(opstream, dense):
    onnx.save(router.to_onnx(dense.graph), "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert "being read" in opstream("replay", "m.onnx", "--input", "x.npy", "--output", "weights", status=2).stderr
    assert "past the limit" in opstream("replay", "m.onnx", "--input", "x.npy", "--max-memory", "8", status=3).stderr


def test_a_model_keeps_its_open_sizes_named(opstream):
    assert "size batch (1 or more)" in opstream("import", "model.onnx", "out.ops").stdout
    for shapes in ([], ["--shape", "batch=3"]):
        assert opstream("diff", "model.onnx", "out.ops", *shapes).stdout == "no differences\n"
    np.save("rows.npy", np.float32([[3, -1], [-2, 5], [1, 1]]))
    assert "agree" in opstream("compare", "out.ops", "model.onnx", "--input", "rows.npy").stdout
    opstream("export", "out.ops", "again.onnx")
    opstream("replay", "again.onnx", "--input", "rows.npy", "--batch-size", "2", "--output", "y.npy")
    assert np.load("y.npy").tolist() == [[3, 0], [0, 5], [1, 1]]
