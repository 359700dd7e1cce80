"""Whether time is linear in a graph's size: the cost of an op among 100,000, beside its cost among 10,000.

With `ops` or `weights` as arguments it goes ten times further, to a million ops or 5 GiB, and measures memory too. That
takes minutes, and for the weights 6 GiB of memory and as much in the folder for temporary files.
"""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

import ir
import router
from benchmarks.harness import Benchmark, Work, new_table, report, show
from ir.text import format_bytes
from router import Client, Tensor

SMALL, LARGE = 10_000, 100_000
INPUT = np.zeros(4, np.int64)
WIDTH = 2048


@attrs.frozen
class Additions:
    """A job of many ops."""

    count: int
    input = INPUT

    def __call__(self, x: Tensor) -> Tensor:
        for _ in range(self.count):
            x = x + 1
        return x

    def check(self, result: Tensor) -> None:
        np.testing.assert_array_equal(result.numpy(), self.count)

    def __str__(self) -> str:
        return f"{self.count:,} ops"


@attrs.frozen
class Layers:
    """A job of many weights, no two of them equal, each of which shifts its input."""

    count: int
    input = np.arange(WIDTH, dtype=np.float32)[None]

    def __call__(self, x: Tensor) -> Tensor:
        for shift in range(self.count):
            x = x @ np.roll(np.eye(WIDTH, dtype=np.float32), shift, axis=1)
        return x

    def check(self, result: Tensor) -> None:
        np.testing.assert_array_equal(result.numpy(), np.roll(self.input, sum(range(self.count))))

    def __str__(self) -> str:
        return f"{format_bytes(self.count * WIDTH * WIDTH * 4)} of weights"


Job = Additions | Layers
TENFOLD: dict[str, tuple[Job, Job]] = {
    "ops": (Additions(LARGE), Additions(10 * LARGE)),
    "weights": (Layers(32), Layers(320)),
}


def replay(job: Job, graph: ir.Graph) -> None:
    with Client() as client:
        job.check(client.run(graph, job.input))


def stages(job: Job, path: Path) -> dict[str, Work]:
    """Each stage of a job, repeated until it has handled `LARGE` ops."""

    def repeated(work: Work) -> Work:
        return lambda: [work() for _ in range(LARGE // job.count)]

    router.capture(job, job.input).save(path)
    graph = ir.load(path)
    return {
        "capture": repeated(lambda: router.capture(job, job.input)),
        "save": repeated(lambda: graph.save(path)),
        "load": repeated(lambda: ir.load(path)),
        "print": repeated(lambda: str(graph)),
        "prepare and replay": repeated(lambda: replay(job, graph)),
    }


def cost_per_op() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (stages(Additions(count), Path(folder, f"{count}.ops")) for count in (SMALL, LARGE))
        benchmarks = (
            # Linear time gives a ratio near 1, and quadratic time one near 10.
            Benchmark(
                name=f"{stage} {LARGE:,} ops, per op",
                ours=large[stage],
                theirs=small[stage],
                peer=f"{SMALL:,} ops",
                units=LARGE,
            )
            for stage in large
        )
        report(benchmarks, rounds=3)


class Cost(NamedTuple):
    """The cost of one stage. ``memory`` is the process's peak so far, including the interpreter."""

    seconds: float
    cpu_seconds: float
    memory: int


Stages = Callable[[Job, Path], Iterator[str]]


def writing(job: Job, path: Path) -> Iterator[str]:
    graph = router.capture(job, job.input)
    yield "capture"
    graph.save(path)
    yield "save"


def reading(job: Job, path: Path) -> Iterator[str]:
    graph = ir.load(path)
    yield "load"
    replay(job, graph)
    yield "prepare and replay"


def inspecting(job: Job, path: Path) -> Iterator[str]:
    subprocess.run([sys.executable, "-m", "router", "inspect", path], check=True, stdout=subprocess.DEVNULL)
    yield "opstream inspect"


def used() -> Cost:
    """What this process and its children have used so far."""
    parts = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    memory = max(part.ru_maxrss for part in parts) * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter(), sum(part.ru_utime + part.ru_stime for part in parts), memory)


def measured(work: Stages, job: Job, path: Path) -> dict[str, Cost]:
    costs, before = {}, used()
    for stage in work(job, path):
        after = used()
        costs[stage] = Cost(after.seconds - before.seconds, after.cpu_seconds - before.cpu_seconds, after.memory)
        before = after
    return costs


def stage_costs(job: Job) -> dict[str, Cost]:
    """Writing, reading and inspecting each get a fresh process."""
    costs: dict[str, Cost] = {}
    with tempfile.TemporaryDirectory() as folder:
        for work in (writing, reading, inspecting):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                costs |= pool.submit(measured, work, job, Path(folder, "job.ops")).result()
    return costs


def tenfold(usual: Job, large: Job) -> None:
    """Linear growth gives ratios near 10, and quadratic growth near 100."""
    table = new_table("stage", str(usual), str(large), "time", "CPU time", "memory")
    for (stage, small), big in zip(stage_costs(usual).items(), stage_costs(large).values(), strict=True):
        figures = (f"{cost.seconds:.2f} s, {format_bytes(cost.memory)}" for cost in (small, big))
        table.add_row(stage, *figures, *(f"{more / less:.1f}x" for less, more in zip(small, big, strict=True)))
    show(table)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        tenfold(*TENFOLD[name])
    if not sys.argv[1:]:
        cost_per_op()
