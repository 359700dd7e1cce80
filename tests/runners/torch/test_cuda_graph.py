"""What surrounds a CUDA graph. On the CPU, the graph is a stand-in that also writes over its outputs at each launch."""

import numpy as np
import pytest
import torch

import router
from router import Client, ops
from runners.errors import ExecutionError
from runners.torch import TorchRunner, cuda_graph
from runners.torch.faults import record_of


def stand_in(work, device):
    def tensors(result):
        outputs, records = result
        return [*outputs.values(), *(r for r in map(record_of, outputs.values()) if r is not None), *records]

    def launch():
        for static, fresh in zip(tensors(result), tensors(work()), strict=True):
            static.copy_(fresh)

    result = work()
    return launch, result


def broken(work, device):
    raise RuntimeError("no capture")


@pytest.mark.parametrize(
    "capture",
    [
        stand_in,
        broken,
        pytest.param(cuda_graph.capture, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
    ],
)
def test_replays_keep_their_own_results_and_failures(capture, monkeypatch, caplog):
    runner, captures = TorchRunner("cuda" if capture is cuda_graph.capture else "cpu"), []
    runner._defers = runner._uses_cuda_graphs = True
    monkeypatch.setattr(cuda_graph, "capture", lambda *given: captures.append(given) or capture(*given))
    with Client(runner) as client:
        table, x = client.tensor([[1], [2], [3]], "f32"), client.tensor([1], "i64")
        graph = router.capture(lambda i, x: (ops.embedding(table, i) * 2, x + 1), x, x)
        results = [client.run(graph, np.array([i]), x) for i in (0, 1, 2, 7, 0, 1)]
        with pytest.raises(ExecutionError, match="index 7"):
            client.sync()
        with pytest.raises(ExecutionError, match="index 7"):
            results[3][0].numpy()
        assert [results[turn][0].item() for turn in (0, 1, 2, 4, 5)] == [2, 4, 6, 2, 4]
        assert results[3][1].item() == 2

        rows, spoiled = client.run(graph, x, x // 0)
        assert rows.item() == 4
        with pytest.raises(ExecutionError, match="divided by zero"):
            spoiled.numpy()
    assert len(captures) == 1
    assert ("could not be captured" in caplog.text) == (capture is broken)
