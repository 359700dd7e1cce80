import json
from pathlib import Path

import router
from router import ops


def test_tables(opstream):
    result = opstream("profile", "dense.ops", "--top", "2")
    facts, slowest, kinds, scopes = (section.splitlines() for section in result.stdout.split("\n\n"))
    assert facts[0].split() == ["runner", "numpy"]
    assert facts[1].endswith("for 3 ops")
    assert len(slowest) == 4
    assert slowest[-1] == kinds[-1] == "and 1 more; --top 0 lists them all"
    assert [line.split()[:2] for line in scopes[1:]] == [["body", "2"], ["head", "1"]]
    assert result.stderr == ""


def test_json_and_trace(opstream, server):
    options = "--input", "x.npy", "--route", f"relu={server.address}", "--trace", "trace.json", "--json"
    report = json.loads(opstream("profile", "dense.ops", *options).stdout)
    rows = [(op["index"], op["name"], op["runner"], op["output_bytes"]) for op in report["ops"]]
    assert rows == [(0, "linear", "numpy", 16), (1, "relu", server.address, 16), (2, "mul", "numpy", 16)]
    assert all(op["flops_per_second"] == op["flops"] / op["seconds"] for op in report["ops"])
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "scope"] == ["body", "head"]


def test_a_scope_stays_text(opstream, dense):
    def forward(x):
        with router.scope('[red]"\x1b[2J'):
            return ops.relu(x)

    router.capture(forward, dense.x).save("odd.ops")
    shown = opstream("profile", "odd.ops").stdout
    assert shown.count(r'[red]"\x1b[2J') == 2
    assert "\x1b" not in shown


def test_a_failure_leaves_files_alone(opstream):
    assert "it is the file being read" in opstream("profile", "dense.ops", "--trace", "dense.ops", status=2).stderr
    Path("trace.json").write_text("old")
    result = opstream("profile", "dense.ops", "--runner", "nope", "--trace", "trace.json", status=2)
    assert "'nope' is not a runner" in result.stderr
    assert Path("trace.json").read_text() == "old"
