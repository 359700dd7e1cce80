"""Clocks are faked or work sleeps, so that nothing here depends on the machine's speed."""

import json
import time
import tracemalloc

import numpy as np
import pytest

import ir
import router
import runners
from router import ops
from runners.remote.link import Link
from runners.session import SessionWrapper
from tests.servers import SLOW_ERF

X = ir.Spec((4, 8))


@pytest.fixture
def device(monkeypatch):
    """A runner that queues work as a GPU does: the clock moves only as it waits. An exp costs 3 s, and a relu 1 s."""

    class Device(runners.NumpyRunner):
        now = queued = 0.0
        first = 100.0  # As if it had to compile.

        def upload(self, array):
            self.queued += 50
            return array

        def wait(self):
            self.now, self.queued = self.now + self.queued, 0.0

    @Device.kernel(ir.ExpOpIr, ir.ReluOpIr)
    def kernel(op, x):
        runner.queued += {"exp": 3, "relu": 1}[op.name] + runner.first
        runner.first = 0
        return x

    runner = Device()
    monkeypatch.setattr(time, "perf_counter", lambda: runner.now)
    return runner


def nested(x):
    with router.scope("a"):
        x = ops.relu(x)
        with router.scope("b"):
            x = ops.exp(ops.exp(x))
    with router.scope("c"):
        x = ops.relu(x)
    with router.scope("a"), router.scope("d"):
        return ops.relu(x)


def test_each_op_gets_its_own_time_on_the_device(device):
    calls = []
    found = router.profile(router.capture(nested, X), None, device, repeats=1, progress=lambda *at: calls.append(at))
    assert [(row.index, row.seconds) for row in found.ops] == list(enumerate([1, 3, 3, 1, 1]))
    assert (found.seconds, found.replay_seconds, found.ops[0].flops_per_second) == (9, 9, 32)
    scopes = [(path, group.count, group.seconds) for path, group in found.scopes.items()]
    assert scopes == [("a", 4, 8), ("a/b", 2, 6), ("a/d", 1, 1), ("c", 1, 1)]
    assert [(name, group.seconds) for name, group in found.kinds.items()] == [("exp", 6), ("relu", 3)]
    assert calls == sorted(calls)
    assert calls[-1] == (20, 20)


def test_the_replay_is_the_optimised_one(device, client):
    weight = client.tensor(np.ones((4, 8), np.float32))
    found = router.profile(router.capture(lambda x: ops.relu(x + ops.exp(weight)), X), runner=device)
    assert (found.seconds, found.replay_seconds) == (4, 1)


def test_a_routed_op_does_not_pay_for_moving_its_inputs(device):
    found = router.profile(router.capture(nested, X), routes={"exp": device})
    expected = [("numpy", 0), ("Device", 3), ("Device", 3), ("numpy", 0), ("numpy", 0)]
    assert [(row.runner, row.seconds) for row in found.ops] == expected
    assert found.replay_seconds == 50 + 6


def test_a_decomposed_op_has_the_time_of_its_steps(device, monkeypatch):
    @type(device).kernel(ir.MatmulOpIr, ir.AddOpIr)
    def kernel(op, a, b):
        device.queued += 2
        return a @ b if op.name == "matmul" else a + b

    monkeypatch.setattr(type(device), "declines", lambda self, op: "no" if op.name == "linear" else None)
    graph = router.capture(ops.linear, X, ir.Spec((8, 2)), ir.Spec((2,)))
    assert [(row.name, row.seconds) for row in router.profile(graph, runner=device).ops] == [("linear", 4)]


def test_a_session_without_a_clock_of_its_own(device):
    class Wrapped(runners.Runner):
        def declines(self, op):
            return None

        def open(self):
            return SessionWrapper(device.open())

    assert [row.seconds for row in router.profile(router.capture(nested, X), runner=Wrapped()).ops] == [1, 3, 3, 1, 1]


def test_a_remote_op_is_timed_on_the_server(serve, monkeypatch, tmp_path):
    server, request, late = serve("--record", tmp_path, prelude=SLOW_ERF), Link.request, []
    clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 1000 * len(late))  # Each round trip takes an age.
    monkeypatch.setattr(Link, "request", lambda *arguments: late.append(1) or request(*arguments))
    graph = router.capture(lambda x: ops.erf(x), ir.Spec((1,)))
    found = router.profile(graph, {"x": np.array([0.02], np.float32)}, server.address, repeats=1)
    assert found.ops[0].runner == server.address
    assert 0.019 < found.ops[0].seconds < 1000
    assert 0.019 < found.replay_seconds < 1000


def test_a_server_keeps_to_its_limit(serve):
    address = serve("--max-memory", "16M").address
    with pytest.raises(runners.RemoteError, match=r"add\(.*under the limit of 16"):
        router.profile(router.capture(lambda x, y: x + y, ir.Spec((4096, 1)), ir.Spec((4096,))), runner=address)
    assert len(router.profile(long_chain(), runner=address, repeats=1).ops) == 40


def long_chain():
    def forward(x):
        for _ in range(40):
            x = x + 1
        return x

    return router.capture(forward, ir.Spec((1 << 18,)))


def test_memory_follows_the_live_tensors():
    tracemalloc.start()
    try:
        found = router.profile(long_chain())
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert [row.live_bytes >> 20 for row in found.ops] == [2] + [3] * 39
    assert (found.peak_bytes, found.ops[0].output_bytes, found.kinds["add"].live_bytes) == (3 << 20, 1 << 20, 3 << 20)


@pytest.mark.parametrize("routed", [False, True])
def test_a_failure_names_its_op(failing_runner, routed):
    graph = router.capture(lambda x: ops.relu(ops.exp(x)), X)
    where = {"routes": {"exp": failing_runner}} if routed else {"runner": failing_runner}
    with pytest.raises(runners.ExecutionError, match=r"exp\(.*test_profile.py.*planted fault"):
        router.profile(graph, {"x": -np.ones((4, 8), np.float32)}, **where)


def test_bad_arguments(dense):
    with pytest.raises(ir.InvalidOpError, match="repeats must be"):
        router.profile(dense.graph, repeats=0)
    with pytest.raises(ir.InvalidOpError, match="not a str"):
        router.profile("dense.ops")


def test_a_graph_without_ops():
    found = router.profile(router.capture(lambda x: (x, x), X))
    assert (found.ops, found.seconds, found.peak_bytes) == ((), 0, 128)


def test_the_trace_nests_ops_in_their_scopes(device, tmp_path):
    router.profile(router.capture(nested, X), runner=device).save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [(e["name"], e["ts"] / 1e6, e["dur"] / 1e6) for e in events if e["ph"] == "X" and e["tid"] == 1]
    assert slices == [
        *[("a", 0, 7), ("relu", 0, 1), ("b", 1, 6), ("exp", 1, 3), ("exp", 4, 3)],
        *[("c", 7, 1), ("relu", 7, 1)],
        *[("a", 8, 1), ("d", 8, 1), ("relu", 8, 1)],
    ]
    assert [e["args"]["bytes"] for e in events if e["ph"] == "C"] == [256, 384, 384, 384, 384]
