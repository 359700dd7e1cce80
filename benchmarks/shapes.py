"""What one more shape of a model costs the compiled runner, in memory and in time. Each run is a new process."""

import concurrent.futures
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import ir
import router
from benchmarks.harness import duration, new_table, show
from router import Client, ops

ROUNDS = 5
SIDE = 5120  # An f32 weight of 100 MiB.
SHAPES = [(8, 128), (4, 64)]


def growth() -> float:
    """The MiB that eight more batch sizes of one linear layer add to the process."""
    weight, graphs, sizes = np.ones((SIDE, SIDE), np.float32), [], []
    with Client("numba") as client:
        for rows in range(1, 10):
            x = np.ones((rows, SIDE), np.float32)
            graphs.append(router.capture(lambda x: ops.linear(x, weight), x))
            np.testing.assert_array_equal(client.run(graphs[-1], x), SIDE)
            sizes.append(psutil.Process().memory_info().rss)
    return int(sizes[-1] - sizes[0]) / (1 << 20)


def preparing_seconds(paths: list[Path]) -> list[float]:
    """For each file in turn, on one client, how much longer its first replay takes than a later one."""
    graphs, found = list(map(ir.load, paths)), []
    with Client("numba") as client:
        for graph in graphs:
            inputs, seconds = [np.ones(tensor.shape, np.int64) for tensor in graph.inputs.values()], []
            for _ in range(4):
                start = time.perf_counter()
                client.run(graph, *inputs).numpy()
                seconds.append(time.perf_counter() - start)
            found.append(seconds[0] - statistics.median(seconds[1:]))
    return found


def main() -> None:
    from benchmarks.models import minilm  # The measuring processes import this module, and need no PyTorch.

    table, context = new_table("work", "first", "next", "ratio"), multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        paths = [Path(name, f"{batch}x{length}.ops") for batch, length in SHAPES]
        for path, shape in zip(paths, SHAPES, strict=True):
            minilm(*shape).graph.save(path)
        for state in ("empty", "filled"):
            runs = []
            for turn in range(ROUNDS):
                os.environ["NUMBA_CACHE_DIR"] = str(Path(name, f"cache{turn}"))
                runs.append(pool.submit(preparing_seconds, paths).result())
            first, second = map(statistics.median, zip(*runs, strict=True))
            work = f"preparing MiniLM, kernel cache {state}"
            table.add_row(work, duration(first), duration(second), f"{second / first:.2f}x")
        table.add_row("eight more batch sizes of a 100 MiB layer", "", f"{pool.submit(growth).result():.0f} MiB")
    show(table)


if __name__ == "__main__":
    main()
