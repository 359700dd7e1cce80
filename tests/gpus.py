"""Runners for a GPU: on a real one if the machine has it, and on the CPU with the code for CUDA switched on."""

import pytest
import torch

from runners.torch import cuda_graph, exchange

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def stand_in(work, device):
    """For a CUDA graph. It too runs on the same inputs at each launch, and writes over its outputs."""

    def launch():
        for static, fresh in zip(results, work(), strict=True):
            if static.data_ptr() != fresh.data_ptr():
                static.copy_(fresh)

    results = [one.contiguous() for one in work()]  # An expand cannot be written to.
    return launch, results


class Gpu:
    """Makes runners for `device`, and counts their CUDA graphs' captures and launches."""

    def __init__(self, device, monkeypatch):
        self.device, self.captures, self.launches = device, 0, 0
        self.capture = stand_in if device == "cpu" else cuda_graph.capture
        monkeypatch.setattr(cuda_graph, "capture", self._counted)
        monkeypatch.setattr(exchange, "DEVICE_TYPES", (device,))

    def runner(self, kind):
        runner = kind(self.device)
        runner._defers = runner._uses_cuda_graphs = runner._has_half_kernels = True
        return runner

    def _counted(self, work, device):
        def counted():
            self.launches += 1
            launch()

        self.captures += 1
        launch, results = self.capture(work, device)
        return counted, results
