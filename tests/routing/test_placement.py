"""Rules, decomposition, fallback, strict and explain."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import ir
import router
from router import Client, ops
from router.cli import main


@pytest.mark.parametrize(
    ("key", "taken"),
    [
        ("re*", ["relu"]),
        ("scope:body", ["linear", "relu"]),
        ("scope:h*", ["mul"]),
        ("scope:absent", []),
        (ir.LinearOpIr, ["linear"]),
        (lambda op: len(op.inputs) == 1, ["relu", "mul"]),
        ([].append, []),
    ],
)
def test_each_kind_of_key(spy, dense, key, taken):
    other = spy()
    with Client(routes={key: other}) as client:
        assert [row.op.name for row in client.explain(dense.graph) if row.runner == "spy"] == taken
        np.testing.assert_array_equal(client.run(dense.graph, dense.x).numpy(), dense.expected)
    assert other.graphs == ([taken] if taken else [])


def test_explain_gives_the_first_match_and_the_bytes_and_runs_nothing(spy, dense):
    with Client(routes={"relu": spy("a"), "scope:body": spy("b")}) as client:
        explanation = client.explain(dense.graph)
        assert client.stats().ops_executed == 0
    assert str(explanation).splitlines() == [
        "#  op      runner  moved  why",
        "0  linear  b       -      route scope:body",
        "1  relu    a       16 B   route relu",
        "2  mul     numpy   16 B   default",
        "1 on b, 1 on a, 1 on numpy, 32 B moved on each replay",
    ]


def test_a_declined_op_is_decomposed_before_it_falls_back_even_when_strict(spy, dense):
    other = spy(without=["linear"])
    with Client(routes={"linear": other}, strict=True) as client:
        row = client.explain(dense.graph)[0]
        np.testing.assert_array_equal(client.run(dense.graph, dense.x).numpy(), dense.expected)
    assert (row.runner, row.reason, row.declined) == ("spy", "route linear, decomposed", {"spy": "no linear here"})
    assert other.graphs == [["matmul", "add"]]


def test_fallback_is_to_the_default_and_then_to_numpy_and_warns_once(spy, caplog):
    caplog.set_level("WARNING")  # A Dask cluster from an earlier test may have silenced the handler.
    x = np.array([0.5], np.float32)
    graph = router.capture(lambda x: ops.sin(ops.cos(x)), x)
    with Client(spy("default", ["sin"]), {"*": spy("first", ["sin", "cos"])}) as client:
        rows = [(row.runner, list(row.declined)) for row in client.explain(graph)]
        for result in (client.run(graph, x), ops.sin(ops.cos(client.tensor(x)))):
            np.testing.assert_allclose(result.numpy(), np.sin(np.cos(x)), rtol=1e-6)
    assert rows == [("default", ["first"]), ("numpy", ["first", "default"])]
    assert [message.split(" (")[0] for message in caplog.messages] == ["cos runs on default", "sin runs on numpy"]


def test_strict_lists_all_that_cannot_be_placed(spy):
    graph = router.capture(lambda x: ops.sin(ops.cos(ops.sin(x))), ir.Spec(1, "f64"))
    with Client(spy(without=["sin", "cos"]), strict=True) as client:
        x = client.tensor([1.0])
        with pytest.raises(ir.UnsupportedOpError, match=r"(?s)sin \(2 times\) at test_placement.*no cos here"):
            client.run(graph, x)
        assert [row.runner for row in client.explain(graph)] == [None] * 3
        with pytest.raises(ir.UnsupportedOpError, match="no sin here"):
            (ops.sin(x) + 1).numpy()
        assert (x + 1).item() == 2


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({"cnov2d": "numpy"}, "did you mean 'conv2d'"),
        ({"Conv2dOpIr": "numpy"}, "did you mean 'conv2d'"),
        ({"layer1*": "numpy"}, r"write 'scope:layer1\*'"),
        ({ops.relu: "numpy"}, "use its name, 'relu'"),
        ({3: "numpy"}, "not 3"),
        ({int: "numpy"}, "OpIr class"),
        ({"relu": "troch"}, "Did you mean 'torch'"),
        ({"relu": None}, "not None"),
        (["relu"], "is a dict"),
    ],
)
def test_a_bad_rule_is_refused_at_once(routes, message):
    with pytest.raises(ir.OpstreamError, match=message):
        Client(routes=routes)


def test_a_predicate_that_raises_affects_its_op_alone():
    with Client(routes={lambda op: op.lhs is None: "numpy"}) as client:
        x = client.tensor([1.0])
        with pytest.raises(ir.OpstreamError, match=r"raised AttributeError.*for neg"):
            (-x).numpy()
        assert (x + 1).item() == 2


def test_the_flags(dense, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dense.graph.save("dense.ops")
    np.save("x.npy", dense.x)

    def replay(*arguments):
        return CliRunner().invoke(main, ["replay", "dense.ops", *arguments], catch_exceptions=False)

    routes = ("--route", "relu=torch", "--route", f"scope:body={server.address}", "--strict")
    assert replay(*routes, "--input", "x.npy", "--output", "out.npz").exit_code == 0
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(*saved.values(), dense.expected)
    report = json.loads(replay(*routes, "--explain", "--json").stdout)
    assert [row["runner"] for row in report["ops"]] == [server.address, "torch", "numpy"]
    assert report["bytes_moved"] == 32
    assert "route relu" in replay(*routes, "--explain").stdout
    for route, message in [("relu", "KEY=SPEC"), ("rleu=numpy", "'relu'"), ("relu=nump", "'numpy'")]:
        result = replay("--route", route, "--input", "x.npy")
        assert (result.exit_code, message in result.stderr) == (2, True)
