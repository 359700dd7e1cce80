import json
import os

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from router import ops


def saved(path="out.npz"):
    with np.load(path) as archive:
        return dict(archive)


@pytest.mark.parametrize("assignment", ["x=x.npy", "x.npy", "x=lr=0.1.npy", "lr=0.1.npy"])
def test_replay_saves_the_outputs(opstream, dense, assignment):
    np.save("lr=0.1.npy", np.asfortranarray(dense.x.astype(">f4")))
    result = opstream("replay", "dense.ops", "--runner", "numpy", "--input", assignment, "--output", "out.npz")
    assert "f32[2,2]" in result.stdout
    assert_array_equal(saved()["output"], dense.expected, strict=True)


def test_nested_inputs_and_outputs_go_by_path(opstream, dense):
    def program(params, x):
        return {"z": [x.sum(), params["w"] - x], "file": x, "allow_pickle": x > 1}

    router.capture(program, {"w": dense.x}, dense.x).save("nested.ops")
    np.save("w.npy", dense.x * 3)
    opstream("replay", "nested.ops", "--input", "x=x.npy", "--input", "params.w=w.npy", "--output", "out.npz")
    expected = {"z.0": np.float32(9), "z.1": dense.x * 2, "file": dense.x, "allow_pickle": dense.x > 1}
    assert list(saved()) == list(expected)
    for name, array in saved().items():
        assert_array_equal(array, expected[name], strict=True)


@pytest.mark.parametrize(
    ("values", "statistics"),
    [([1.0, 2.0, 6.0], [-6, -3, -1]), ([], [None] * 3), ([np.inf, -np.inf], ["-inf", "nan", "inf"])],
)
def test_json_describes_each_output(opstream, values, statistics):
    router.capture(lambda x: -x, np.array(values)).save("neg.ops")
    np.save("x.npy", np.array(values))
    (output,) = json.loads(opstream("replay", "neg.ops", "--input", "x.npy", "--json").stdout)["outputs"]
    assert (output["name"], output["dtype"], output["shape"]) == ("output", "f64", [len(values)])
    assert [output["min"], output["mean"], output["max"]] == statistics
    assert f"f64[{len(values)}]" in opstream("replay", "neg.ops", "--input", "x.npy").stdout


@pytest.mark.parametrize("stored_as", [ml_dtypes.bfloat16, np.float32])
def test_bf16_goes_in_and_out_exactly(opstream, stored_as):
    router.capture(lambda x: x * 2, ir.Spec((2,), "bf16")).save("half.ops")
    np.save("x.npy", np.array([1.5, 2.0**100], stored_as))
    opstream("replay", "half.ops", "--input", "x.npy", "--output", "out.npz")
    assert_array_equal(saved()["output"], np.array([3, 2.0**101], np.float32), strict=True)
    np.save("x.npy", np.array([1.5, 0.1], np.float32))
    assert "rounded to bf16" in opstream("replay", "half.ops", "--input", "x.npy").stderr


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("", ["'x'", "f32[2,3]", "--input"]),
        ("--input y=x.npy", ["'y'", "'x'"]),
        ("--input x=x.npy --input x.npy", ["twice"]),
        ("--input x=absent.npy", ["absent.npy", "No such file"]),
        ("--input x=~nobody-here/x.npy", ["~nobody-here/x.npy", "No such file"]),
        (f"--input {'y' * 5000}=x.npy", ["there is no input"]),
        ("--input x=.", ["directory"]),
        ("--input x=many.npz:c", ["no array 'c'", "'a', 'b'"]),
        ("--input x=dense.ops", ["dense.ops", "numpy.save"]),
        ("--input x=many.npz", ["'a', 'b'", "x=many.npz:KEY"]),
        ("--input x=cut.npy", ["cut off"]),
        ("--input x=huge.npy", ["cut off"]),
        ("--input x=wide.npy", ["f32[2,3]", "[2, 4]"]),
        ("--input x=text.npy", ["x", "U1"]),
        ("--input x.npy --runner nunpy", ["nunpy"]),
        ("--input x.npy --output absent/out.npz", ["absent/out.npz"]),
        ("--input x.npy --output ~nobody-here/out.npz", ["~nobody-here/out.npz"]),
        ("--input x.npy --output .", ["folder"]),
        ("--input x.npy --output ./dense.ops", ["being read"]),
    ],
    ids=lambda value: value[:50] if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_changes_no_file(opstream, dense, folder, options, named):
    np.savez("many.npz", a=dense.x, b=dense.x)
    np.save("wide.npy", np.ones((2, 4), np.float32))
    np.save("text.npy", np.full((2, 3), "a"))
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-1])
    with open("huge.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    before = {path: path.read_bytes() for path in folder.iterdir()}
    message = opstream("replay", "dense.ops", *options.split(), status=2).stderr
    assert all(part in message for part in named), message
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_pickled_input_is_never_loaded(opstream, folder):
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("objects.npy", np.array([Marker()]))
    assert "pickled" in opstream("replay", "dense.ops", "--input", "objects.npy", status=2).stderr
    assert not (folder / "unpickled").exists()


def test_a_failed_run_keeps_the_old_output(opstream, dense, folder, failing_runner, monkeypatch):
    monkeypatch.setattr("router.cli.replay.Client", lambda *_: router.Client(failing_runner))
    router.capture(lambda x: (x + 1, ops.exp(x)), dense.x).save("failing.ops")
    (folder / "out.npz").write_bytes(b"old")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    message = opstream("replay", "failing.ops", "--input", "x.npy", "--output", "out.npz", status=3).stderr
    assert all(part in message for part in ("exp", "test_replay.py", "planted fault"))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_stream_without_outputs_gets_no_empty_table(opstream):
    ir.Graph([], {}, {}).save("empty.ops")
    assert opstream("replay", "empty.ops").stdout.splitlines()[0] == "The stream has no outputs."


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("glob", "warning"),
    [("layer/0", None), ("lay*", None), ("layer.0", "with slashes"), ("layer/1", "no op is in the scope 'layer/1'")],
)
def test_a_route_to_a_scope_with_no_op_gets_a_warning(opstream, tmp_path, glob, warning, in_file):
    def program(x):
        with router.scope("layer"), router.scope("0"):
            return x.relu()

    router.capture(program, ir.Spec((2,))).save("scoped.ops")
    option = ["--route", f"scope:{glob}=numpy"]
    if in_file:
        tuned = json.loads(opstream("tune", "scoped.ops", "--runner", "numpy", "--json").stdout)
        option = ["--routes", str(path := tmp_path / "routes.json")]
        path.write_text(json.dumps(tuned | {"routes": {f"scope:{glob}": "numpy"}}))
    result = opstream("replay", "scoped.ops", "--explain", "--json", *option)
    if warning:
        assert result.stderr.startswith(f"Warning: the route 'scope:{glob}' is not used: ")
        assert warning in result.stderr
    else:
        assert not result.stderr
    assert (f"scope:{glob}" in result.stdout) == (not warning)
