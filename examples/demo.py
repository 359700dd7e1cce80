"""Record a program, replay it from the file, and find the op that a faulty backend gets wrong.

The fault is one that real backends have had: a layer norm that divides by n - 1.
"""

import tempfile
import textwrap
from pathlib import Path

import numpy as np

import ir
import router
import runners
from ir.dtype import Array
from router import Client, Tensor, ops


class FaultyRunner(runners.NumpyRunner): ...


@FaultyRunner.kernel(ir.LayerNormOpIr)
def layer_norm(op: ir.LayerNormOpIr, x: Array, gamma: Array, beta: Array | None) -> Array:
    variance = x.var(-1, keepdims=True, ddof=1)  # The planted fault: ddof must be 0.
    scaled: Array = (x - x.mean(-1, keepdims=True)) / np.sqrt(variance + op.epsilon) * gamma
    return scaled if beta is None else scaled + beta


def model(tokens: Tensor) -> Tensor:
    """A transformer of three blocks, with random weights."""
    random = np.random.default_rng(0)

    def weight(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32) / 8

    x = ops.embedding(weight(100, 64), tokens)
    for block in range(3):
        with router.scope(f"block{block}/attention"):
            query, key, value = (ops.linear(x[:, None], weight(64, 64)) for _ in range(3))
            x = x + ops.attention(query, key, value)[:, 0]
        with router.scope(f"block{block}/mlp"):
            x = x + ops.linear(ops.gelu(ops.linear(x, weight(64, 256))), weight(256, 64))
            x = ops.layer_norm(x, 1 + weight(64))
    return ops.linear(x.mean(1), weight(64, 4))


def replay(graph: ir.Graph, runner: runners.Runner) -> Array:
    with Client(runner) as client:
        result: Tensor = client.run(graph)
        return result.numpy()


def show(text: object) -> None:
    print(textwrap.indent(str(text), "   "))


def main(folder: Path) -> None:
    np.set_printoptions(precision=4, floatmode="fixed")
    sound, faulty = runners.NumpyRunner(), FaultyRunner()

    print("1. Record. A small transformer runs, and each op that it calls is written to a file.")
    with Client() as client, client.record(folder / "run.ops"):
        show(f"The program's result: {model(client.tensor([[3, 14, 15, 92, 65]])).numpy()}")

    recording = ir.load(folder / "run.ops")
    print(f"\n2. Replay. The file has the {len(recording.ops)} ops and their weights, so any backend can run it.")
    show(f"On numpy:             {replay(recording, sound)}")
    show(f"On FaultyRunner:      {replay(recording, faulty)}  (a little off, with no error)")

    print("\n3. Find the fault. Both backends run each op on the same inputs.")
    report = router.compare(recording, runners=(sound, faulty))
    show(report)

    if report.reproducer:
        print("\n4. Report it. That op is saved alone, with its real inputs and its right result.")
        report.reproducer.save(folder / "bug.ops")
        for runner in (sound, faulty):
            with Client(runner) as client:
                show(f"{runner.name} {'fails' if router.check(ir.load(folder / 'bug.ops'), client) else 'passes'} it")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
