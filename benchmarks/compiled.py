"""The compiled runner on ResNet-18: what a second thread gains, the wait for a first result, and peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import median_seconds, new_table, show
from benchmarks.models import Model, resnet18
from router import Client

ROUNDS = 3

_OURS = """
import ir, router
graph, client = ir.load("model.ops"), router.Client("numba")
run = lambda: client.run(graph, image).numpy()
"""
_THEIRS = """
import torch, benchmarks.torch_resnet
model = torch.load("model.pt", weights_only=False)
run = torch.inference_mode()(lambda: model(torch.from_numpy(image)).numpy())
"""
_PROGRAM = """
import numpy
image = numpy.load("image.npy")
{setup}
for _ in range({runs}):
    numpy.testing.assert_allclose(run(), numpy.load("logits.npy"), atol=1e-3)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def in_new_process(folder: Path, setup: str, runs: int, cache: str = "cache") -> tuple[float, float]:
    """The seconds from a process's start to its end, and its peak resident megabytes. This needs Linux."""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache), "PYTHONPATH": str(Path(__file__).parents[1])}
    command, start = [sys.executable, "-c", _PROGRAM.format(setup=setup, runs=runs)], time.perf_counter()
    kibibytes = subprocess.run(command, cwd=folder, env=settings, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start, int(kibibytes) * 1024 / 1e6


def save(model: Model, folder: Path) -> None:
    model.graph.save(folder / "model.ops")
    torch.save(model.module, folder / "model.pt")
    np.save(folder / "image.npy", model.inputs["image"])
    np.save(folder / "logits.npy", model.eager())


def main() -> None:
    table, one, eight = new_table("ResNet-18", "numba", "PyTorch eager"), resnet18(1), resnet18(8)
    with Client("numba:1") as alone, Client("numba:2") as pair:
        slow, fast = median_seconds([eight.replay_on(alone), eight.replay_on(pair)])
    table.add_row("speed-up from a second thread, batch 8", f"{slow / fast:.2f}x")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(one, folder)
        for state in ("empty", "filled"):
            seconds = statistics.median(in_new_process(folder, _OURS, 1, f"cache{turn}")[0] for turn in range(ROUNDS))
            table.add_row(f"first result of a new process, kernel cache {state}", f"{seconds:.1f} s")
        for model in (one, eight):
            save(model, folder)
            ours, theirs = (in_new_process(folder, setup, 5)[1] for setup in (_OURS, _THEIRS))
            batch = len(model.inputs["image"])
            table.add_row(f"peak memory, batch {batch}", f"{ours:.0f} MB", f"{theirs:.0f} MB")
    show(table)


if __name__ == "__main__":
    main()
