import gc
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import ir
import router
import runners
from router import Client, ops
from tests.servers import ROOT


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ops"


@pytest.mark.parametrize("where", ["numpy", "torch", "server", "routed"])
def test_a_recording_is_the_program_with_the_values_that_it_read(where, server, dense, path):
    client = {"server": server.client, "routed": lambda: Client(routes={"relu": "torch"})}.get(
        where, lambda: Client(where)
    )()
    older, unused = client.tensor([1, 2], "f32", name="older") * 1, client.tensor(np.zeros(99), name="unused")
    named = client.tensor([10, 20], "f32", name="named")
    client.run(dense.graph, dense.x)
    with client.record(path):
        result = client.run(dense.graph, dense.x) + older + named
        result.numpy()
        result.numpy()
        ops.sum(result).item()
        ops.neg(result)
    ops.exp(unused).numpy()

    graph = ir.load(path)
    assert [op.name for op in graph.ops] == ["linear", "relu", "mul", "add", "add", "sum", "neg"]
    assert (graph.ops[0].origin.scope, graph.ops[-1].origin.file) == ("body", "test_recording.py")
    assert "named" in graph.constants
    assert len(graph.constants) == 5
    expected = dense.expected + np.array([11, 22])
    assert [value.numpy().tolist() for value in graph.expected.values()] == [expected.tolist(), expected.sum()]
    assert Client().run(graph)["output.0"].tolist() == expected.tolist()
    assert not router.check(graph)
    assert ir.loads(ir.dumps(graph)) == graph


def test_a_killed_program_leaves_all_that_was_flushed(path):
    script = f"""
import os, router
client = router.Client()
with client.record({str(path)!r}):
    x = client.tensor([0.0])
    for _ in range(2500):
        x = x + 1
    client.flush()
    x = x + 1
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -9
    with pytest.raises(ir.FormatError, match=r"2500 whole ops.*--recover"):
        ir.load(path)
    assert Client().run(ir.load(path, recover=True)).tolist() == [2500]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX limits")
def test_a_full_disk_is_one_clear_error_and_harms_no_tensor(path):
    script = f"""
import resource, signal, numpy as np, ir, router
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
client = router.Client()
with client.record({str(path)!r}):
    small = client.tensor([1.0]) + 1
    client.flush()
    large = client.tensor(np.ones(100_000)) + small
    try:
        large.numpy()
    except ir.OpstreamError as error:
        print(error)
    print(large.sum().item())
"""
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).splitlines()
    assert f"{path} has stopped: File too large" in lines[0]
    assert lines[1:] == ["300000.0"]
    assert len(ir.load(path, recover=True).ops) == 1


def test_a_failure_is_recorded_so_that_a_replay_meets_it(client, path):
    with pytest.raises(runners.ExecutionError), client.record(path):
        ops.index_select(client.tensor([1.0]), 0, [7]).numpy()
    with pytest.raises(runners.ExecutionError, match="index 7"):
        Client().run(ir.load(path)).numpy()


def test_an_older_spoiled_tensor_leaves_the_rest_recorded(client, path):
    spoiled = ops.index_select(client.tensor([1.0]), 0, [7])
    with client.record(path):
        worse = spoiled + 1
        (client.tensor([1.0]) * 3).numpy()
    assert [op.name for op in ir.load(path).ops] == ["mul"]
    with pytest.raises(runners.ExecutionError, match="index 7"):
        worse.numpy()


def test_recording_over_a_mapped_file_leaves_its_graph_whole(client, dense, path):
    dense.graph.save(path)
    graph = ir.load(path, mmap=True)
    with client.record(path):
        np.testing.assert_array_equal(client.run(graph, dense.x), dense.expected)


def test_misuse_is_refused(client, path):
    with pytest.raises(ir.OpstreamError, match="cannot record to"), client.record(path / "no" / "such.ops"):
        pass
    with client.record(path), pytest.raises(ir.OpstreamError, match="already"), client.record(path):
        pass
    assert ir.load(path).ops == ()


def test_memory_stays_flat(client, path):
    def held_after(count):
        x = client.tensor([0.0])
        for _ in range(count):
            x = x + np.ones(1)
        x.numpy()
        gc.collect()  # Empties Python's free lists, which hold what earlier tests left room for.
        return tracemalloc.get_traced_memory()[0]

    with client.record(path):
        tracemalloc.start()
        try:
            assert -held_after(1000) + held_after(4000) < 100_000
        finally:
            tracemalloc.stop()


def test_a_server_records_each_client(serve, dense, tmp_path):
    server = serve("--record", tmp_path / "streams")
    for scale in (1, 2):
        with server.client() as client:
            (client.run(dense.graph, dense.x) * scale).numpy()
    server.wait_for_log("is freed", 2)
    graphs = [ir.load(file) for file in sorted((tmp_path / "streams").iterdir())]
    assert [Client().run(graph).tolist() for graph in graphs] == [
        dense.expected.tolist(),
        (dense.expected * 2).tolist(),
    ]


def test_a_recording_to_an_open_descriptor_goes_to_the_file_behind_it(client, tmp_path):
    with open(tmp_path / "run.ops", "wb") as file, client.record(f"/dev/fd/{file.fileno()}"):
        assert (client.tensor(2) + 1).item() == 3
    assert [op.name for op in ir.load(tmp_path / "run.ops").ops] == ["add"]
