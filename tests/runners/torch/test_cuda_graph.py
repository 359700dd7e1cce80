"""What surrounds a CUDA graph, for both runners that make them."""

import concurrent.futures
import signal
import threading

import numpy as np
import pytest
import torch

import router
from router import Client, ops
from runners import InductorRunner, TorchRunner
from runners.errors import ExecutionError
from runners.torch import cuda_graph
from tests.gpus import needs_cuda

both_runners = pytest.mark.parametrize("kind", [TorchRunner, InductorRunner])


def broken(work, device):
    raise RuntimeError("no capture")


@both_runners
@pytest.mark.parametrize("is_broken", [False, True])
def test_replays_keep_their_own_results_and_failures(gpu, kind, is_broken, caplog):
    if is_broken:
        gpu.capture = broken
    with Client(gpu.runner(kind)) as client:
        table, x = client.tensor([[1], [2], [3]], "f32"), client.tensor([1], "i64")
        graph = router.capture(lambda i, x: (ops.embedding(table, i) * 2, x + 1), x, x)
        results = [client.run(graph, np.array([i]), x) for i in (0, 1, 2, 7, 0, 1)]
        with pytest.raises(ExecutionError, match="index 7") as caught:
            client.sync()
        assert not hasattr(caught.value, "__notes__")
        with pytest.raises(ExecutionError, match="index 7"):
            results[3][0].torch()
        assert [results[turn][0].item() for turn in (0, 1, 2, 4, 5)] == [2, 4, 6, 2, 4]
        assert results[3][1].item() == 2

        rows, failed = client.run(graph, x, x // 0)
        assert rows.item() == 4
        with pytest.raises(ExecutionError, match="divided by zero"):
            failed.numpy()
    assert (gpu.captures, gpu.launches) == (1, 0 if is_broken else 5)
    loggers = {record.name for record in caplog.records if "could not be captured" in record.getMessage()}
    assert loggers == ({"opstream.torch"} if is_broken else set())


@both_runners
def test_a_weight_that_has_failed_fails_only_what_reads_it(gpu, kind):
    with Client(gpu.runner(kind)) as client:
        x = client.tensor([6], "i64")
        bad, good = x // 0, x // x
        graph = router.capture(lambda x: (x + bad, x + good), x)
        for _ in range(4):
            failed, fine = client.run(graph, x)
            assert fine.item() == 7
            with pytest.raises(ExecutionError, match="divided by zero"):
                failed.item()


def test_a_replay_does_not_wait_for_another_threads_capture(gpu):
    with Client(gpu.runner(TorchRunner)) as client:
        graph = router.capture(lambda x: x * 2, 1.0)
        with cuda_graph.EXCLUSIVE.lock:
            assert [client.run(graph, float(x)).item() for x in range(4)] == [0, 2, 4, 6]
        assert gpu.captures == 0
        assert [client.run(graph, float(x)).item() for x in range(3)] == [0, 2, 4]
    assert (gpu.captures, gpu.launches) == (1, 2)


@pytest.mark.usefixtures("no_fallback")
def test_clients_capture_while_another_syncs(gpu, normal):
    runner, done = gpu.runner(TorchRunner), threading.Event()

    def sync_in_a_loop():
        with Client(runner) as client:
            x = client.tensor([6], "i64")
            while not done.wait(0.0005):
                y = x // x
                client.sync()
                assert y.item() == 1

    def replay(x, weight):
        with Client(runner) as client:
            for _ in range(10):
                graph = router.capture(lambda x: ops.relu(x @ weight) @ weight, x)
                for _ in range(8):
                    np.testing.assert_allclose(client.run(graph, x), np.maximum(x @ weight, 0) @ weight, atol=1e-3)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        syncing = pool.submit(sync_in_a_loop)
        try:
            list(pool.map(replay, normal(2, 8, 64), normal(2, 64, 64)))
        finally:
            done.set()
        syncing.result()
    assert gpu.captures >= 10


def decoder(cache, row, position):
    cache = ops.dynamic_update_slice(cache, row, 0, position)
    return cache.sum(), cache


def decode(client, steps, keep=lambda step, cache: None):
    """Writes 1, 2, 3 and so on into a cache, and gives the address of the cache after each step."""
    cache, addresses = client.zeros((64, 2)), []
    graph = router.capture(decoder, cache, np.ones((1, 2), np.float32), 0)
    for step in range(steps):
        total, cache = client.run(graph, cache, np.full((1, 2), step + 1, np.float32), step)
        assert total.item() == (step + 1) * (step + 2)
        addresses.append(cache._exported().tensor.data_ptr())
        keep(step, cache)
    return addresses


def filled(steps):
    return [[step + 1] * 2 if step < steps else [0, 0] for step in range(64)]


@both_runners
@pytest.mark.usefixtures("no_fallback")
def test_state_stays_in_one_buffer(gpu, kind):
    with Client(gpu.runner(kind)) as client:
        assert len(set(decode(client, 10)[2:])) == 1
    assert (gpu.captures, gpu.launches) == (1, 8)


def test_a_cache_is_updated_with_no_copy(gpu, monkeypatch):
    copied, copy, clone = [], torch.Tensor.copy_, torch.Tensor.clone

    def watch(step, cache):
        if step == 3:
            monkeypatch.setattr(torch.Tensor, "clone", lambda x, **kw: copied.append(x.shape) or clone(x, **kw))
            monkeypatch.setattr(torch.Tensor, "copy_", lambda x, y: copied.append(x.shape) or copy(x, y))

    with Client(gpu.runner(TorchRunner)) as client:
        decode(client, 6, watch)
    assert (1, 2) in copied
    assert (64, 2) not in copied


@pytest.mark.parametrize("steps_kept", [[4], [4, 5], range(20), range(0, 20, 3)], ids=str)
@pytest.mark.parametrize("way", ["handle", "view", "another client", "weight"])
def test_an_old_state_that_can_be_seen_never_changes(gpu, way, steps_kept):
    kept = {}
    with Client(gpu.runner(TorchRunner)) as client, Client(gpu.runner(TorchRunner)) as other:

        def as_weight(cache):
            graph = router.capture(lambda x: cache + x, 0.0)
            return lambda: client.run(graph, 0.0).tolist()

        ways = {
            "handle": lambda cache: cache.tolist,
            "view": lambda cache: (lambda flat: lambda: flat.reshape((64, 2)).tolist())(cache.reshape(-1)),
            "another client": lambda cache: cache.to(other).tolist,
            "weight": as_weight,
        }
        decode(client, 20, lambda step, cache: step in steps_kept and kept.setdefault(step, ways[way](cache))())
        assert {step: read() for step, read in kept.items()} == {step: filled(step + 1) for step in steps_kept}
    assert gpu.launches > 12


@both_runners
@pytest.mark.usefixtures("no_fallback")
def test_states_may_swap_and_be_read_as_they_were(gpu, kind):
    with Client(gpu.runner(kind)) as client:
        a, b = np.array([[1, 2], [3, 4]], np.float32), np.eye(2, dtype=np.float32)
        graph = router.capture(lambda a, b: (b.T, a + b, a), a, b)
        ours = client.tensor(a), client.tensor(b)
        for _ in range(8):
            *ours, old = client.run(graph, *ours)
            assert old.tolist() == a.tolist()
            del old
            a, b = b.T, a + b
            assert [one.tolist() for one in ours] == [a.tolist(), b.tolist()]
    assert gpu.launches >= 5


def test_a_failure_stays_with_the_state(gpu):
    with Client(gpu.runner(TorchRunner)) as client:
        cache, row = client.zeros((4, 2)), np.ones((1, 2), np.float32)
        graph = router.capture(decoder, cache, row, 0)
        for position in (0, 1, 2, 3, 9, 0, 1):
            total, cache = client.run(graph, cache, row, position)
            client.flush()
        with pytest.raises(ExecutionError, match="start 9"):
            total.item()
        assert client.run(graph, client.zeros((4, 2)), row, 0)[0].item() == 2


def test_ctrl_c_does_not_repeat_an_update(gpu, monkeypatch):
    with Client(gpu.runner(TorchRunner)) as client:
        count = client.zeros(2)
        graph = router.capture(lambda count: count + 1, count)
        for _ in range(4):
            count = client.run(graph, count)
            client.flush()
        run = cuda_graph._CudaGraph.run
        with monkeypatch.context() as patch:
            patch.setattr(cuda_graph._CudaGraph, "run", lambda *a: (run(*a), signal.raise_signal(signal.SIGINT))[0])
            count = client.run(graph, count)
            with pytest.raises(KeyboardInterrupt):
                client.flush()
        assert count.tolist() == [5, 5]


@needs_cuda
def test_a_capture_outlives_the_workspaces_that_torch_compile_drops():
    x, weight = torch.ones(16, 65536, device="cuda"), np.ones((65536, 16), np.float32)  # A product that is split.
    with Client("torch:cuda") as client:
        graphs = [router.capture(lambda x: ops.linear(x, weight, weight[0]) + x @ weight, x) for _ in range(3)]
        while graphs:
            for graph in graphs * 3:
                assert client.run(graph, x).torch().unique().tolist() == [2 * 65536 + 1]
            del graphs[0]
            client.sync()
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()


@needs_cuda
def test_a_capture_holds_the_working_memory_once():
    size = 256 << 20
    with Client("torch:cuda") as client:
        graph = router.capture(lambda x: ops.cumsum(x.expand((size // 4096, 1024)) + 1, 1).sum(), 1.0)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_reserved()
        assert len({client.run(graph, 1.0).item() for _ in range(5)}) == 1
        assert torch.cuda.max_memory_reserved() - before < 2.5 * size
