"""Slow ops sleep for hundreds of times as long as anything else takes, so the right choice does not depend on luck."""

import socket
import threading

import attrs
import numpy as np
import pytest
import torch

import ir
import router
import runners
from router import ops
from tests.remote.proxy import Proxy
from tests.slow_runners import planted

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def chain(x):
    return ops.tanh(ops.exp(ops.tanh(ops.exp(x)) * 2) - 5)


EXPECTED = np.tanh(np.exp(np.tanh(np.exp(X)) * 2) - 5)


@pytest.fixture
def graph():
    return router.capture(chain, X)


def tuned(graph, *candidates, inputs=None, max_seconds=20):
    tuning = router.tune(graph, inputs, candidates, max_seconds=max_seconds)
    return tuning, tuning.to_json()["measured"]


def places(tuning, graph, name):
    with tuning.client() as client:
        return {row.runner for row in client.explain(graph) if row.op.name == name}


def test_it_finds_the_split_between_runners_that_are_slow_at_different_ops(graph):
    a, b = planted("A", slow=[ir.ExpOpIr]), planted("B", slow=[ir.TanhOpIr])
    tuning, measured = tuned(graph, a, b)
    a.calls.clear(), b.calls.clear()
    with tuning.client() as client:
        np.testing.assert_allclose(client.run(graph, X).numpy(), EXPECTED, rtol=1e-5)
        assert client.stats().moved_bytes == measured["bytes_moved"] == 3 * X.nbytes
    assert (a.calls, b.calls) == (["tanh", "tanh"], ["exp", "exp"])
    assert min(measured["alone"].values()) > 0.06
    assert measured["gain"] == pytest.approx(min(measured["alone"].values()) / measured["seconds"])
    assert sum(measured["split"].values()) == len(graph.ops)
    assert all(words in str(tuning) for words in ("ops on A", "ops on B", "a gain of", "144 B cross"))


def test_a_runner_that_is_fastest_everywhere_gets_no_routes(graph):
    tuning, measured = tuned(graph, planted("Slow", slow=[ir.ExpOpIr, ir.TanhOpIr]), "numpy")
    assert (tuning.runner, tuning.routes, measured["gain"], measured["bytes_moved"]) == ("numpy", {}, 1, 0)
    assert "Chosen: numpy alone" in str(tuning)


def test_a_split_that_only_the_sum_of_its_parts_favours_loses_the_race(graph):
    def needing_the_whole(runner):
        class Fused(type(runner)):
            def prepare(self, part, constants):
                plan = super().prepare(part, constants)
                return Sleepy(plan) if 1 < len(part.ops) < len(graph.ops) else plan

        return Fused()

    class Sleepy:
        def __init__(self, plan):
            self.plan, self.op_count = plan, plan.op_count

        def run(self, values, failures):
            threading.Event().wait(0.15)
            self.plan.run(values, failures)

    a, b = planted("A", slow=[ir.ExpOpIr]), planted("B", slow=[ir.TanhOpIr])
    tuning, measured = tuned(graph, needing_the_whole(a), needing_the_whole(b))
    assert tuning.routes == {}
    assert min(measured["splits"]) > measured["seconds"]


def test_behind_a_slow_link_it_sends_the_heavy_block_and_keeps_the_light_ones(server, normal):
    big, weight = normal(512, 512), normal(16, 16) / 4

    def network(x):
        with router.scope("light"):
            x = ops.relu(x * 2)[:16, :16] + ops.mean(x)
        with router.scope("heavy"):
            for _ in range(6):
                x = ops.tanh(x @ weight)
        with router.scope("light"):
            return ops.relu(ops.mean(x) + big)

    graph, proxy = router.capture(network, big), Proxy(server.port, latency=0.01, bandwidth=4e6)
    tuning, measured = tuned(graph, planted("Here", slow=[ir.MatmulOpIr], seconds=0.05), proxy.address, max_seconds=40)
    with tuning.client() as client:
        rows = client.explain(graph)
        found = client.run(graph, big).numpy()
        before = proxy.passed
        client.run(graph, big).numpy()
        assert proxy.passed - before < big.nbytes / 50
    proxy.close()
    assert {row.runner for row in rows if row.op.name == "matmul"} == {proxy.address}
    assert {row.runner for row in rows if max(x.size for x in row.op.inputs + row.op.outputs) > 16 * 512} == {"Here"}
    x = np.maximum(big * 2, 0)[:16, :16] + big.mean()
    for _ in range(6):
        x = np.tanh(x @ weight)
    np.testing.assert_allclose(found, np.maximum(x.mean() + big, 0), atol=1e-5)
    link = measured["links"][proxy.address]
    assert link["latency"] >= 0.02
    assert link["bandwidth"] < 1e7


def test_a_runner_never_gets_an_op_that_it_gets_wrong(graph):
    fast, sound = planted("Fast", wrong=[ir.ExpOpIr]), planted("Sound", slow=[ir.ExpOpIr, ir.TanhOpIr])
    tuning, measured = tuned(graph, fast, sound)
    assert (places(tuning, graph, "exp"), places(tuning, graph, "tanh")) == ({"Sound"}, {"Fast"})
    assert [(one["runner"], one["index"], one["op"]) for one in measured["wrong"]] == [
        ("Fast", 0, "exp"),
        ("Fast", 3, "exp"),
    ]
    assert "Fast gives a wrong result for #0 (exp), #3 (exp), and never gets them" in str(tuning)
    with tuning.client() as client:
        np.testing.assert_allclose(client.run(graph, X).numpy(), EXPECTED, rtol=1e-5)
        np.testing.assert_allclose(ops.exp(client.tensor(X)).numpy(), np.exp(X), rtol=1e-6)


def test_numpy_takes_what_every_runner_gets_wrong(graph):
    tuning, measured = tuned(graph, planted("Only", wrong=[ir.TanhOpIr]))
    assert places(tuning, graph, "tanh") == {"numpy"}
    assert measured["gain"] is None


def test_ops_that_are_wrong_only_when_replayed_together_are_found(graph):
    class Fusing(runners.NumpyRunner):
        def optimize_graph(self, graph, constants):
            """Takes `* 2` for `* 3`, if an exp follows."""
            names = [op.name for op in graph.ops]
            if "mul" in names and "exp" in names[names.index("mul") :]:
                wrong = [
                    attrs.evolve(op, rhs=attrs.evolve(op.rhs, value=3.0)) if op.name == "mul" else op
                    for op in graph.ops
                ]
                graph = ir.Graph(wrong, graph.inputs, graph.outputs)
            return super().optimize_graph(graph, constants)

    tuning, measured = tuned(graph, Fusing(), planted("Sound", slow=[ir.ExpOpIr, ir.TanhOpIr]))
    assert [(one["runner"], one["index"]) for one in measured["wrong"]] == [("Fusing", 2), ("Fusing", 3)]
    with tuning.client() as client:
        np.testing.assert_allclose(client.run(graph, X).numpy(), EXPECTED, rtol=1e-5)


def test_runners_that_are_missing_or_fail_are_left_out_with_the_reason(graph, failing_runner):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        tuning, measured = tuned(graph, "nmupy", address, failing_runner, "numpy", inputs={"x": X})
    reasons = measured["left_out"]
    assert (list(reasons), list(measured["alone"])) == (["nmupy", address, "FailingRunner"], ["numpy"])
    assert "is not a runner" in reasons["nmupy"]
    assert "planted fault" in reasons["FailingRunner"]
    assert all(f"Left out: {name}: {reason}" in str(tuning) for name, reason in reasons.items())


def test_it_does_not_wait_for_a_kernel_that_never_ends(graph):
    release, later = threading.Event(), []

    class Stuck(runners.NumpyRunner): ...

    Stuck.kernel(ir.ExpOpIr)(lambda op, x: release.wait() and x)
    Stuck.kernel(ir.TanhOpIr)(lambda op, x: later.append(op) or x)
    tuning, measured = tuned(graph, Stuck(), "numpy", max_seconds=8)
    release.set()
    assert tuning.runner == "numpy"
    assert "too slow for max_seconds" in measured["left_out"]["Stuck"]
    for thread in threading.enumerate():
        if thread.name == "opstream tuning":
            thread.join()
    assert later == []


def test_with_no_runner_left_the_error_lists_the_reasons(graph, failing_runner):
    with pytest.raises(runners.ExecutionError, match=r"(?s)no runner could be used.*nope.*planted fault"):
        tuned(graph, "nope", failing_runner, inputs={"x": X})


def test_a_misspelt_runner_alone_is_bad_input(graph):
    with pytest.raises(runners.BadRunnerError, match="Did you mean 'numba'"):
        tuned(graph, "nunba")


def test_a_recording_is_refused_but_its_part_is_tuned(tmp_path):
    with router.Client() as client, client.record(tmp_path / "run.ops"):
        chain(client.tensor(X)).numpy()
    recording = ir.load(tmp_path / "run.ops")
    with pytest.raises(ir.InvalidOpError, match="has no inputs"):
        tuned(recording, "numpy")
    tuning, measured = tuned(router.extract(recording, ops=range(1, 6)), planted("A", slow=[ir.TanhOpIr]))
    assert measured["seconds"] > 0.06
    assert repr(tuning) == "<Tuning for A; replay with its client()>"


def test_ops_that_a_runner_declines_go_elsewhere(graph):
    class Picky(runners.NumpyRunner):
        def declines(self, op):
            return "no" if isinstance(op, ir.ExpOpIr) else None

    tuning, measured = tuned(graph, Picky())
    assert places(tuning, graph, "exp") == {"numpy"}
    assert measured["split"]["numpy"] >= 2


def test_the_routes_serve_other_sizes_than_those_that_they_were_tuned_at():
    graph = router.capture(chain, ir.Spec(("rows", 4)))
    a, b = planted("A", slow=[ir.ExpOpIr]), planted("B", slow=[ir.TanhOpIr])
    tuning, _ = tuned(graph, a, b, inputs={"x": X})
    assert tuning.sizes == {"rows": 3}
    assert "at rows=3" in str(tuning)
    assert places(tuning, graph.with_sizes(rows=7), "exp") == {"B"}
    a.calls.clear()
    with tuning.client() as client:
        np.testing.assert_allclose(client.run(graph, X[:2]).numpy(), EXPECTED[:2], rtol=1e-5)
    assert a.calls == ["tanh", "tanh"]
    with pytest.raises(router.CaptureError, match="needs a number for each named size"):
        tuned(graph, "numpy")


def test_sizes_that_depend_on_data_are_tuned_and_replayed_in_stages():
    graph = router.capture(lambda x: ops.tanh(ops.exp(x)[x > 0]), X)
    a, b = planted("A", slow=[ir.ExpOpIr]), planted("B", slow=[ir.TanhOpIr])
    tuning, _ = tuned(graph, a, b, inputs={"x": X})
    a.calls.clear(), b.calls.clear()
    with tuning.client() as client:
        np.testing.assert_allclose(client.run(graph, X + 0.5).numpy(), np.tanh(np.exp(X + 0.5)[X > -0.5]), rtol=1e-5)
    assert (a.calls, b.calls) == (["tanh"], ["exp"])


def test_state_that_runs_out_is_started_again():
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("slots", torch.zeros(2, 4))
            self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

        def forward(self, x):
            self.slots.index_copy_(0, self.position, x.exp())
            self.position += 1
            return self.slots.sum(0).tanh()

    graph = router.from_torch(Cache(), torch.zeros(1, 4))
    a, b = planted("A", slow=[ir.ExpOpIr]), planted("B", slow=[ir.TanhOpIr])
    tuning, _ = tuned(graph, a, b)
    a.calls.clear()
    with tuning.client() as client:
        step = router.stateful(graph, client)
        step(X[:1]).numpy()
        np.testing.assert_allclose(step(X[1:2]).numpy(), np.tanh(np.exp(X[:2]).sum(0)), rtol=1e-5)
    assert a.calls == ["tanh", "tanh"]


@pytest.mark.parametrize("function", [lambda x: x, lambda x: (x.exp(), x)[1]], ids=["no ops", "a dead op"])
def test_a_graph_with_nothing_to_run(function):
    graph = router.capture(function, X)
    tuning, _ = tuned(graph, "numpy", planted("Other"), max_seconds=8)
    with tuning.client() as client:
        assert client.run(graph, X).tolist() == X.tolist()


def test_by_default_it_tries_the_local_runners(dense):
    tuning = router.tune(dense.graph, max_seconds=120)
    measured = tuning.to_json()["measured"]
    assert {"numpy", "numba", "torch", "onnxruntime"} <= measured["alone"].keys()
    assert (list(measured["left_out"]), measured["wrong"]) == (["inductor"], [])
    with tuning.client() as client:
        np.testing.assert_allclose(client.run(dense.graph, dense.x).numpy(), dense.expected)


def test_instances_with_one_name_are_told_apart(graph):
    class Mine(runners.TorchRunner):
        name = "torch"

    _, measured = tuned(graph, planted("A"), planted("A"), Mine(), "numpy", "numpy")
    assert measured["alone"].keys() == {"A", "A (2)", "Mine", "numpy"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_seconds": 0}, "max_seconds must be a number above 0"),
        ({"max_seconds": float("nan")}, "max_seconds must be"),
        ({"max_seconds": "1"}, "max_seconds must be"),
        ({"max_seconds": 1e-9}, "too slow for max_seconds"),
        ({"runners": "numpy"}, "runners is a list"),
        ({"runners": []}, "at least one runner"),
        ({"runners": [3]}, "a runner is a spec"),
        ({"runners": ["tcp://secret@127.0.0.1:1"]}, "an address holds no token"),
        ({"inputs": {"y": X}}, "there is no input 'y'"),
    ],
)
def test_bad_arguments(graph, arguments, message):
    with pytest.raises(ir.OpstreamError, match=message):
        router.tune(graph, **arguments)
