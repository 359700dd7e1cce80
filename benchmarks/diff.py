"""How long `diff` takes to find one op that is inserted among 10,000: in Python, and as a whole command."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ir
import router
from benchmarks.harness import median_seconds, new_table, show
from router import Tensor, ops

OPS = 10_000

Step = Callable[[Tensor, int], Tensor]
CASES: dict[str, Step] = {
    "identical ops": lambda x, index: ops.relu(x),
    "mixed ops": lambda x, index: (ops.relu, ops.tanh, ops.sigmoid)[index % 3](x),
    "an unnamed weight for each op": lambda x, index: ops.linear(x, np.full((4, 4), index, np.float32)),
}


def chain(step: Step, *, inserted: bool) -> ir.Graph:
    def forward(x: Tensor) -> Tensor:
        for index in range(OPS):
            x = step(step(x, -1) if inserted and index == OPS // 2 else x, index)
        return x

    return router.capture(forward, ir.Spec((4, 4)))


def run_command(a: Path, b: Path) -> None:
    result = subprocess.run([sys.executable, "-m", "router", "diff", a, b], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("\n")) == (1, 1), result


def main() -> None:
    table = new_table("chain", "router.diff", "opstream diff")
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "a.ops"), Path(folder, "b.ops")
        for name, step in CASES.items():
            a, b = chain(step, inserted=False), chain(step, inserted=True)
            assert [change.kind for change in router.diff(a, b)] == ["added"]
            a.save(paths[0])
            b.save(paths[1])
            work: list[Callable[[], object]] = [
                functools.partial(router.diff, a, b),
                functools.partial(run_command, *paths),
            ]
            table.add_row(name, *(f"{seconds:.2f} s" for seconds in median_seconds(work, rounds=3)))
    show(table)


if __name__ == "__main__":
    main()
