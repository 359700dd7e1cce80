import json

import pytest

import ir
import router


def test_the_summary_gives_types_sizes_and_counts(opstream):
    lines = [" ".join(line.split()) for line in opstream("inspect", "dense.ops").stdout.splitlines()]
    assert lines[:3] == ["input x: f32[2,3]", "output output: f32[2,2]", "ops 3"]
    assert "constants 2 (32 B)" in lines
    assert [line.split()[:2] for line in lines[-3:]] == [["linear", "1"], ["mul", "1"], ["relu", "1"]]


def test_large_figures_get_units(opstream):
    router.capture(lambda x: x @ x, ir.Spec((1024, 1024), "f32")).save("large.ops")
    printed = opstream("inspect", "large.ops").stdout
    assert "2.15 G" in printed
    assert "8.00 MiB" in printed


def numbered_lines(graph):
    header, *lines = str(graph).splitlines()
    return [header, *(f"  #{index} {line.strip()}" for index, line in enumerate(lines))]


def test_ops_are_listed_in_the_text_form_with_their_numbers(opstream, dense):
    assert opstream("inspect", "dense.ops", "--ops").stdout.splitlines() == numbered_lines(dense.graph)


@pytest.mark.parametrize(
    ("filters", "indices"),
    [
        (["--op", "re*"], [1]),
        (["--op", "linear", "--op", "mul"], [0, 2]),
        (["--scope", "body"], [0, 1]),
        (["--scope", "body", "--op", "*u*"], [1]),
    ],
)
def test_filters_choose_ops_without_renumbering_them(opstream, dense, filters, indices):
    lines = numbered_lines(dense.graph)[1:]
    assert opstream("inspect", "dense.ops", "--ops", *filters).stdout.splitlines()[1:] == [lines[i] for i in indices]
    report = json.loads(opstream("inspect", "dense.ops", "--ops", "--json", *filters).stdout)
    assert [op["index"] for op in report["ops"]] == indices
    assert f"{len(indices)} of 3" in opstream("inspect", "dense.ops", *filters).stdout


def test_a_filter_that_matches_nothing_says_so(opstream):
    assert "none of the 3 ops matches" in opstream("inspect", "dense.ops", "--op", "conv").stderr


def test_json_has_the_summary_and_the_ops(opstream):
    report = json.loads(opstream("inspect", "dense.ops", "--ops", "--json").stdout)
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": [2, 3]}]
    assert (report["op_counts"], report["constant_bytes"]) == ({"linear": 1, "relu": 1, "mul": 1}, 32)
    linear, relu, _ = report["ops"]
    assert (linear["name"], linear["origin"]["scope"]) == ("linear", "body")
    assert relu["inputs"] == linear["outputs"]


def test_json_is_strict_about_numbers_that_are_not_finite(opstream):
    router.capture(lambda x: x * float("-inf"), ir.Spec((1,), "f32")).save("inf.ops", origins=False)
    printed = opstream("inspect", "inf.ops", "--ops", "--json").stdout
    (op,) = json.loads(printed, parse_constant=pytest.fail)["ops"]
    assert (op["scalars"], op["origin"]) == (["-inf"], None)


def test_only_replay_reads_the_weights(opstream, dense, folder):
    data = (folder / "dense.ops").read_bytes()
    (folder / "rotten.ops").write_bytes(data.replace(dense.weight.tobytes(), (-dense.weight).tobytes()))
    assert opstream("inspect", "rotten.ops").stdout == opstream("inspect", "dense.ops").stdout
    assert "checksum" in opstream("replay", "rotten.ops", "--input", "x.npy", status=2).stderr
    assert "using the 0 ops" in opstream("replay", "rotten.ops", "--input", "x.npy", "--recover").stderr
