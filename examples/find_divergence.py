"""Find the op on which a backend goes wrong, and save it as a small file for the bug report.

The backend here has a bug that real ones have had: its layer norm divides by n - 1.
"""

from pathlib import Path

import click
import numpy as np

import ir
import router
import runners
from ir.dtype import Array
from router import Client, Tensor, ops


class SuspectRunner(runners.NumpyRunner): ...


@SuspectRunner.kernel(ir.LayerNormOpIr)
def layer_norm(op: ir.LayerNormOpIr, x: Array, gamma: Array, beta: Array | None) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled: Array = centred / np.sqrt(x.var(-1, keepdims=True, ddof=1) + op.epsilon) * gamma
    return scaled if beta is None else scaled + beta


def model(tokens: Tensor) -> Tensor:
    random = np.random.default_rng(0)

    def weight(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32) / 8

    x = ops.embedding(weight(1000, 64), tokens)
    for block in range(3):
        with router.scope(f"block{block}"):
            x = x + ops.linear(ops.gelu(ops.linear(x, weight(64, 256))), weight(256, 64))
            x = ops.layer_norm(x, 1 + weight(64))
    return ops.linear(x, weight(64, 10))


@click.command(help=__doc__)
@click.option("--output", type=click.Path(path_type=Path, dir_okay=False), default="bug.ops", show_default=True)
def main(output: Path) -> None:
    graph = router.capture(model, ir.Spec((4, 16), "i64"))
    report = router.compare(graph, runners=("numpy", SuspectRunner()))  # The tokens are random, and in range.
    print(report)
    if report.reproducer:
        report.reproducer.save(output)
        print(f"\nThe reproducer, in {output}:\n{ir.load(output)}")
        for runner in (runners.NumpyRunner(), SuspectRunner()):
            print(f"{runner.name} {'fails' if router.check(ir.load(output), Client(runner)) else 'passes'} it")


if __name__ == "__main__":
    main()
