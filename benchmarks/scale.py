"""Whether time grows in step with a graph: the cost of an op among 100,000, beside its cost among 10,000."""

import tempfile
from pathlib import Path

import numpy as np

import ir
import router
from benchmarks.harness import Race, Work, report
from router import Client, Tensor

SMALL, LARGE = 10_000, 100_000
INPUT = np.zeros(4, np.int64)


def stages(op_count: int, path: Path) -> dict[str, Work]:
    """Each stage in the life of a chain of `op_count` ops, repeated until it has handled `LARGE` ops."""

    def chain(x: Tensor) -> Tensor:
        for _ in range(op_count):
            x = x + 1
        return x

    def prepare_and_replay() -> None:
        with Client() as client:
            np.testing.assert_array_equal(client.run(graph, INPUT).numpy(), op_count)

    def repeated(work: Work) -> Work:
        return lambda: [work() for _ in range(LARGE // op_count)]

    router.capture(chain, INPUT).save(path)
    graph = ir.load(path)
    return {
        "capture": repeated(lambda: router.capture(chain, INPUT)),
        "save": repeated(lambda: graph.save(path)),
        "load": repeated(lambda: ir.load(path)),
        "print": repeated(lambda: str(graph)),
        "prepare and replay": repeated(prepare_and_replay),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = stages(SMALL, Path(folder, "small.ops")), stages(LARGE, Path(folder, "large.ops"))
        races = (
            # Linear time gives a ratio near 1, and quadratic time one near 10.
            Race(
                name=f"{stage} {LARGE:,} ops, per op",
                ours=large[stage],
                theirs=small[stage],
                peer=f"{SMALL:,} ops",
                target=1.5,
                units=LARGE,
            )
            for stage in large
        )
        report(races, rounds=3)


if __name__ == "__main__":
    main()
