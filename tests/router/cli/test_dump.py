import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import ir
import router
from router import ops


def test_values_are_described_by_their_ops_numbers(opstream, dense):
    report = json.loads(opstream("dump", "dense.ops", "--input", "x.npy", "--index", "1:", "--json").stdout)
    assert [(one["index"], one["name"], one["op"]) for one in report["values"]] == [(1, "%2", "relu"), (2, "%3", "mul")]
    last = report["values"][-1]
    assert (last["max"], last["nan_count"], last["stored"]) == (pytest.approx(dense.expected.max()), 0, False)


def test_a_single_value_is_printed(opstream, dense):
    output = opstream("dump", "dense.ops", "--input", "x.npy", "--scope", "head").stdout
    assert output.splitlines()[1].split()[:4] == ["#2", "%3", "mul", "f32[2,2]"]
    assert output.endswith(f"{dense.expected}\n")


@pytest.mark.parametrize(("path", "load"), [("v.npz", np.load), ("v.safetensors", load_file)])
def test_values_are_saved_under_their_names(opstream, dense, path, load):
    router.capture(lambda x: ops.cast(x > 2, "i64") * 3, dense.x).save("mixed.ops")
    opstream("dump", "mixed.ops", "--input", "x.npy", "--output", path)
    wanted = {"%1": dense.x > 2, "%2": (dense.x > 2).astype(np.int64), "%3": (dense.x > 2) * 3}
    assert {name: array.tolist() for name, array in load(path).items()} == {k: v.tolist() for k, v in wanted.items()}


@pytest.mark.parametrize("command", [["dump", "dense.ops"], ["extract", "dense.ops", "part.ops"]])
def test_random_inputs_are_named(opstream, command):
    assert "random, since no --input gave them: 'x'" in opstream(*command).stdout


@pytest.mark.parametrize("command", [["dump", "dense.ops", "--output"], ["extract", "dense.ops"]])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["out", "--index", "3"], "there is no op #3"),
        (["out", "--index", "2:1"], "none of the 3 ops"),
        (["out", "--scope", "bdy"], "did you mean 'body'"),
        (["out", "--step", "2"], "the stream has no steps"),
        (["out", "--backward"], "no backward pass"),
        (["dense.ops"], "the file being read"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(opstream, folder, command, options, message):
    assert message in opstream(*command, *options, status=2).stderr
    assert not (folder / "out").exists()


def test_an_extracted_part_holds_its_real_inputs_and_outputs(opstream, dense):
    opstream("extract", "dense.ops", "part.ops", "--index", "1:3", "--input", "x.npy")
    part = ir.load("part.ops")
    assert [op.name for op in part.ops] == ["relu", "mul"]
    np.testing.assert_allclose(part.defaults["input"], dense.x @ dense.weight + dense.bias, rtol=1e-6)
    np.testing.assert_allclose(part.expected["output"], dense.expected, rtol=1e-6)
    assert "All 1 recorded values match" in opstream("replay", "part.ops", "--check").stdout
