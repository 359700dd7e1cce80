"""`router.map` of ResNet-18 on two one-thread Dask workers, against one. It needs two idle cores.

Each time covers a whole `map`, including connecting, sending the graph and preparing it.
"""

import contextlib
import functools
import logging
from collections.abc import Iterator

import dask.config
import distributed
import numpy as np

import router
from benchmarks.harness import median_seconds, new_table, show
from benchmarks.models import Model, resnet18
from ir.dtype import Array

BATCH, BATCHES, ROUNDS = 4, 80, 3
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Dask's sampling profiler and its ticks take some of a core in each process, those of the idle cluster too.
QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


@contextlib.contextmanager
def cluster(workers: int) -> Iterator[str]:
    with distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        env=ONE_THREAD,
        memory_limit=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    ) as local:
        yield f"dask+{local.scheduler_address}"


def classify(model: Model, expected: Array, spec: str) -> None:
    results = np.stack(list(router.map(model.graph, [model.inputs] * BATCHES, spec)))
    np.testing.assert_allclose(results, np.stack([expected] * BATCHES), atol=1e-4 * np.abs(expected).max())


def main() -> None:
    model = resnet18(BATCH)
    work = functools.partial(classify, model, model.eager())
    with dask.config.set(QUIET), cluster(1) as small, cluster(2) as large:
        one, two = median_seconds([functools.partial(work, small), functools.partial(work, large)], ROUNDS)
    table = new_table("workers", "images a second", "speed-up")
    for workers, seconds in enumerate((one, two), 1):
        table.add_row(str(workers), f"{BATCH * BATCHES / seconds:.1f}", f"{one / seconds:.2f}x")
    show(table)


if __name__ == "__main__":
    main()
