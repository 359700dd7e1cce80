"""The commands, on streams with named sizes and on streams with state."""

import json
from pathlib import Path

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
from router import ops

RUNS = [
    "replay {} --explain",
    "compare {} --runner numpy",
    "compare {0} {0}",
    "dump {}",
    "extract {} part.ops --index 0:2",
    "profile {} --repeats 1",
    "view {} --profile --values --compare numpy --runner numpy",
    "view {0} {0} --values",
]


@pytest.fixture(autouse=True)
def files(folder, encoder, running_total):
    encoder.graph.save("encoder.ops")
    np.savez("rows.npz", **encoder.inputs(7, 5))
    running_total().save("total.ops")
    np.save("pairs.npy", np.arange(10, dtype=np.float32).reshape(5, 2))


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_inspect_lists_sizes_and_conditions_and_gives_costs_as_expressions(opstream):
    found = lines(opstream("inspect", "encoder.ops"))
    assert found[:5] == [
        "input x: f32[batch,length,3]",
        "input mask: f32[batch,length]",
        "output output: f32[batch,2]",
        "size batch (1 or more)",
        "size length (1 to 16)",
    ]
    assert found[5].startswith("condition batch*length <= 100 # conftest.py:")
    assert "linear 1 12*batch*length" in found
    assert found[-1].endswith("--shape batch=8 --shape length=8")

    report = json.loads(opstream("inspect", "encoder.ops", "--ops", "--json").stdout)
    assert report["dims"] == [{"name": "batch", "min": 1, "max": None}, {"name": "length", "min": 1, "max": 16}]
    assert (report["conditions"], report["peak_bytes"]) == (["batch*length <= 100"], None)
    assert report["inputs"][0]["shape"] == ["batch", "length", 3]
    assert (report["ops"][0]["flops"], report["ops"][-1]["scalars"]) == ("12*batch*length", ["length"])


@pytest.mark.parametrize("shapes", ["batch=4 length=5", "mask=4,5", "x=4,5,3 batch=4"])
def test_with_all_sizes_given_it_is_a_fixed_graph(opstream, encoder, shapes):
    encoder.captured(4, 5).save("fixed.ops")
    flags = [f"--shape={shape}" for shape in shapes.split()]
    assert opstream("inspect", "encoder.ops", *flags).stdout == opstream("inspect", "fixed.ops").stdout
    assert opstream("diff", "encoder.ops", "fixed.ops", *flags).stdout == "no differences\n"


def test_some_sizes_may_stay_named(opstream):
    found = lines(opstream("inspect", "encoder.ops", "--shape", "length=5"))
    assert {"input x: f32[batch,5,3]", "linear 1 60*batch"} <= set(found)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ("bach=4", "'bach' is not an input, nor one of the named sizes batch, length"),
        ("batch=4,5", "takes one number"),
        ("length=17", "length (1 to 16)"),
        ("batch=0", "batch (1 or more)"),
        ("batch=11 length=10", "batch*length <= 100"),
        ("mask=4", "must be f32[batch,length]"),
        ("x=4,5,2", "must be f32[batch,length,3]"),
        ("mask=4,5 batch=3", "must be f32[3,length]"),
        ("mask=4,5 batch=3 length=5", "must be f32[3,5]"),
    ],
)
def test_a_wrong_shape_is_explained(opstream, shapes, message):
    flags = [f"--shape={shape}" for shape in shapes.split()]
    assert message in opstream("inspect", "encoder.ops", *flags, status=2).stderr


@pytest.mark.parametrize("line", RUNS)
def test_a_command_that_runs_takes_sizes_from_inputs_or_shape_and_else_asks(opstream, line):
    words = line.format("encoder.ops").split()
    assert opstream(*words, "--input", "rows.npz").stderr == ""
    assert json.loads(opstream(*words, "--shape", "batch=2", "--shape", "length=3", "--json").stdout)
    error = opstream(*words, "--shape", "batch=2", status=2).stderr
    assert "no input gives length" in error
    assert error.endswith("--shape length=8\n")


@pytest.mark.parametrize("line", [*RUNS[1:], "replay {}", "replay {} --batch-size 1000"])
def test_the_memory_limit_holds_for_each_size(opstream, line):
    router.capture(lambda x: (x[:, None] * x).sum(1), ir.Spec(("n",))).save("outer.ops")
    words = [*line.format("outer.ops").split(), "--max-memory", "1M", "--input", "n.npy"]
    np.save("n.npy", np.ones(10, np.float32))
    opstream(*words)
    np.save("n.npy", np.ones(1000, np.float32))
    assert "past the limit" in opstream(*words, status=3).stderr


@pytest.mark.parametrize("options", ["", "--check-finite", *(f"--batch-size {rows}" for rows in (1, 3, 7, 1000))])
def test_replay(opstream, encoder, options):
    result = opstream("replay", "encoder.ops", "--input", "rows.npz", "--output", "out.npy", *options.split())
    assert "f32[7,2]" in result.stdout
    assert_allclose(np.load("out.npy"), encoder.expected(**encoder.inputs(7, 5)), rtol=1e-6)


def test_a_named_batch_is_not_padded(opstream):
    router.capture(lambda x, bias: x * 0 + x.sum(0) + bias, ir.Spec(("batch", "n")), ir.Spec(("n",))).save("sum.ops")
    np.save("bias.npy", np.float32([100, 200]))
    inputs = "--input", "x=pairs.npy", "--input", "bias=bias.npy"
    opstream("replay", "sum.ops", *inputs, "--batch-size", "2", "--output", "out.npy")
    assert np.load("out.npy").tolist() == [[102, 204]] * 2 + [[110, 212]] * 2 + [[108, 209]]


def test_a_fixed_batch_beside_a_named_length_is_padded(opstream, encoder):
    encoder.captured(batch=4).save("four.ops")
    opstream("replay", "four.ops", "--input", "rows.npz", "--batch-size", "4", "--output", "out.npy")
    assert_allclose(np.load("out.npy"), encoder.expected(**encoder.inputs(7, 5)), rtol=1e-6)
    error = opstream("replay", "four.ops", "--input", "rows.npz", "--batch-size", "3", status=2).stderr
    assert "use --batch-size 4" in error


@pytest.mark.parametrize(
    ("function", "rows", "message"),
    [
        (ops.relu, ir.Dim("batch", min=2), "a batch of 1 of the 5 rows does not fit"),
        (lambda x: x.sum(0), "batch", "has not one row for each"),
        (lambda x: x[:1], "batch", "has not one row for each"),
        (lambda x: x @ x.T, "batch", "has not one row for each"),
    ],
)
def test_batches_that_cannot_work_are_refused_before_any_runs(opstream, function, rows, message):
    router.capture(function, ir.Spec((rows, 2))).save("bad.ops")
    line = "replay bad.ops --input pairs.npy --batch-size 2 --output out.npy"
    assert message in opstream(*line.split(), status=2).stderr
    assert not Path("out.npy").exists()


def test_an_output_with_the_batch_in_another_axis_is_refused_though_the_batches_are_equal(opstream):
    router.capture(lambda x: x @ x.T, ir.Spec(("batch", 2))).save("bad.ops")
    error = opstream("replay", "bad.ops", "--input", "pairs.npy", "--batch-size", "1", status=2).stderr
    assert "has not one row for each" in error


def test_what_runs_nothing_takes_its_sizes_from_the_inputs(opstream, encoder):
    encoder.captured(3, 5).save("three.ops")
    explain = "--explain", "--route", "linear=numba", "--json"
    found = opstream("replay", "encoder.ops", "--input", "rows.npz", "--batch-size", "3", *explain).stdout
    assert (
        json.loads(found)["bytes_moved"] == json.loads(opstream("replay", "three.ops", *explain).stdout)["bytes_moved"]
    )
    opstream("view", "encoder.ops", "--input", "rows.npz", "--runner", "numpy")
    assert "f32[7,5,3]" in Path("encoder.html").read_text()


def test_inspect_lists_the_state(opstream):
    assert {"state total: f32[2]", "constants 0 (0 B)", "all state 1 (8 B)"} <= set(
        lines(opstream("inspect", "total.ops"))
    )
    assert lines(opstream("inspect", "total.ops", "--ops"))[-1] == "next total = %3"
    report = json.loads(opstream("inspect", "total.ops", "--json").stdout)
    assert report["state"] == [{"name": "total", "dtype": "f32", "shape": [2]}]


@pytest.mark.parametrize("line", [*RUNS[1:], "replay {}"])
def test_one_run_of_a_stream_with_state_says_that_it_is_the_first_call(opstream, line):
    result = opstream(*line.format("total.ops").split(), "--input", "pairs.npy")
    assert result.stderr == "Warning: total.ops has state, so this is its first call, from the start values\n"


def test_replay_gives_the_first_call(opstream):
    opstream("replay", "total.ops", "--input", "pairs.npy", "--output", "out.npy")
    assert_array_equal(np.load("out.npy"), np.load("pairs.npy") + np.array([10, 20]))


@pytest.mark.parametrize("rows", ["batch", 2])
def test_batches_carry_the_state(opstream, running_total, rows):
    running_total(rows).save("total.ops")
    result = opstream("replay", "total.ops", "--input", "pairs.npy", "--batch-size", "2", "--output", "out.npy")
    assert "carrying the state" in result.stdout
    assert np.load("out.npy").tolist() == [[10, 21], [12, 23], [16, 29], [18, 31], [30, 45]]


@pytest.fixture
def selecting():
    """Two streams whose sizes depend on data. The first has a seed with a default."""

    def noisy(x, seed):
        return x + x[x[:, 0] + ops.uniform(seed, x.shape[:1]) > 3].sum(0)

    graph = router.capture(noisy, ir.Spec(("rows", 2)), ir.Spec((), "i64"))
    attrs.evolve(graph, defaults={"seed": ir.Constant(graph.inputs["seed"], np.array(0))}).save("noisy.ops")
    router.capture(lambda x: x + x[x[:, 0] > 3].sum(0), ir.Spec(("rows", 2))).save("plain.ops")


@pytest.mark.usefixtures("selecting")
@pytest.mark.parametrize("line", [*RUNS, "replay {} --explain --batch-size 2", "view {} plain.ops --values"])
def test_sizes_that_depend_on_data_are_measured(opstream, line):
    assert opstream(*line.format("noisy.ops").split(), "--input", "pairs.npy").stdout


@pytest.mark.usefixtures("selecting")
def test_a_file_without_a_name_is_for_the_only_input_that_has_no_default(opstream):
    opstream("replay", "noisy.ops", "--input", "pairs.npy", "--output", "out.npy")
    assert_array_equal(np.load("out.npy"), np.load("pairs.npy") + np.float32([18, 21]))
