"""A forked child gets a result or a clear error, and leaves its parent unharmed."""

import os

import pytest

import ir
from tests.forks import run_forking

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_routed_runners():
    lines = run_forking("""
        x = np.full((256, 256), 2, np.float32)
        graph = router.capture(lambda x: (ops.relu(x), x * 3), x)
        client = Client("numpy", routes={"relu": "numba"})
        replay = lambda: [float(out.numpy().mean()) for out in client.run(graph, x)]
        attempt(replay)
        mapped = router.map(graph, [x, x], client)
        next(mapped)
        in_child(replay, lambda: [float(out.mean()) for out in next(mapped)], replay, client.close)
        attempt(replay)
    """)
    assert lines == ["[2.0, 6.0]"] * 4 + ["None", "[2.0, 6.0]"]


def test_lanes_that_are_at_work_after_ctrl_c():
    refusal, closed, parent = run_forking("""
        client = Client("numpy", routes={"exp": Stalling()})
        y = ops.exp(client.tensor(1.0) + 1) + 1
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        threading.Thread(target=lambda: inside.wait() and signal.alarm(1)).start()
        try:
            y.item()
        except KeyboardInterrupt:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            in_child(y.item, client.close)
        go_on.set()
        attempt(y.item)
    """)
    assert "forked" in refusal
    assert (closed, parent) == ("None", "3.0")


def test_a_function_that_another_thread_is_capturing():
    lines = run_forking("""
        @router.jit
        def double(x):
            if threading.current_thread().name == "other":
                inside.set()
                go_on.wait()
            return x * 2

        threading.Thread(target=double, args=(np.ones(1),), name="other").start()
        inside.wait()
        in_child(lambda: double(np.ones(1)).item())
        go_on.set()
    """)
    assert lines == ["2.0"]


def test_a_recording_is_the_parents_alone(tmp_path):
    program = """
        client = Client()
        with client.record(sys.argv[1]):
            x = client.tensor(2.0) + 1
            attempt(x.item)
            in_child(lambda: ops.relu(x).item())
            attempt((x * 2).item)
    """
    assert run_forking(program, tmp_path / "run.ops") == ["3.0", "3.0", "6.0"]
    assert [op.name for op in ir.load(tmp_path / "run.ops").ops] == ["add", "mul"]


def test_a_route_to_a_server(server):
    program = """
        client = Client("numpy", routes={"relu": sys.argv[1]})
        x = client.tensor(2.0)
        work = lambda: (ops.relu(x + 1) * 2).item()
        attempt(work)
        in_child(work, lambda: (x + 5).item(), client.close)
        attempt(work)
    """
    before, refusal, *rest = run_forking(program, server.address)
    assert "forked" in refusal
    assert [before, *rest] == ["6.0", "7.0", "None", "6.0"]


def test_a_client_that_another_thread_is_using():
    refusal, own, closed, parent = run_forking("""
        client = Client(Stalling())
        y = ops.exp(client.tensor(2.0))
        threading.Thread(target=y.item).start()
        inside.wait()
        in_child(y.item, lambda: Client().tensor(5).item(), client.close)
        go_on.set()
        attempt(y.item)
    """)
    assert "forked" in refusal
    assert (own, closed, parent) == ("5", "None", "2.0")


def test_a_kernel_that_another_thread_is_compiling():
    lines = run_forking("""
        import time
        from runners.numba.compiler import cache

        read = cache.read
        cache.read = lambda key: (inside.is_set() or (inside.set(), time.sleep(0.5))) and read(key)
        work = lambda: ops.relu(Client("numba").tensor(np.ones((256, 256)))).numpy().max()
        threading.Thread(target=work).start()
        inside.wait()
        in_child(work)
    """)
    assert lines == ["1.0"]


@pytest.mark.parametrize("runner", ["onnxruntime", pytest.param("torch", marks=pytest.mark.exhaustive)])
def test_a_library_with_threads_of_its_own(runner, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    program = """
        if sys.argv[1] == "torch":
            import torch
            torch.set_num_threads(2)
        x = np.ones((512, 512), np.float32)
        graph = router.capture(lambda x: ops.relu(x @ x) + 1, x)
        client = Client("torch" if sys.argv[1] == "torch" else runners.OnnxRuntimeRunner(threads=2))
        replay = lambda: client.run(graph, x).numpy().max()
        attempt(replay)
        in_child(replay)
        in_child(client.close)
        attempt(replay)
    """
    assert run_forking(program, runner) == ["513.0", "513.0", "None", "513.0"]
