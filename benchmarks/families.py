"""The compiled runner beside ONNX Runtime and OpenVINO, on models of many families and on MiniLM's ONNX files.

WORDS select the models whose names have one of them. Install OpenVINO with `pip install --no-deps openvino`, which
leaves out its telemetry.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from huggingface_hub import hf_hub_download

import ir
import router
from benchmarks.harness import ROUNDS, Work, duration, median_seconds, new_table, show
from benchmarks.models import on_onnx_runtime, on_openvino, sentences
from benchmarks.zoo import ZOO
from ir.dtype import Array
from router import Client

FILES = {"f32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
SHAPES = (1, 16), (8, 128)

_FIRST_RESULT = """
import ir, numpy, router
router.Client("numba").run(ir.load("model.ops"), *numpy.load("inputs.npz").values()).numpy()
"""


class Contest(NamedTuple):
    """``work`` is the same for opstream, ONNX Runtime and OpenVINO."""

    name: str
    graph: ir.Graph
    inputs: dict[str, Array]
    work: list[Work]


def from_configs(names: Iterable[str]) -> Iterator[Contest]:
    for name in names:
        model = ZOO[name]()
        with Client("numba") as client:
            work = [model.replay_on(client), model.on_onnx_runtime(), model.on_openvino()]
            yield Contest(name, model.graph, model.inputs, work)


def from_file(name: str, file: str, shape: tuple[int, int]) -> Iterator[Contest]:
    """In int8, one number that rounds the other way changes all later ones. So results are judged by those in f32."""
    path, in_f32 = (Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", one)) for one in (file, FILES["f32"]))
    inputs = sentences(*shape) | {"token_type_ids": np.zeros(shape, np.int64)}
    graph, peers = router.from_onnx(path), [peer(path.read_bytes(), inputs) for peer in (on_onnx_runtime, on_openvino)]
    with Client("numba") as client:

        def ours() -> Any:
            return client.run(graph, **inputs).numpy()

        exact = on_onnx_runtime(in_f32.read_bytes(), inputs)()
        error, allowed = (np.linalg.norm(work() - exact) / np.linalg.norm(exact) for work in (ours, peers[0]))
        assert error < 1.25 * allowed + 1e-4, (error, allowed)
        yield Contest(name, graph, inputs, [ours, *peers])


def seconds_to_first_result(graph: ir.Graph, inputs: dict[str, Array]) -> float:
    """From the start of a new process to its end. This one has filled the cache of kernels."""
    with tempfile.TemporaryDirectory() as folder:
        graph.save(Path(folder, "model.ops"))
        np.savez(Path(folder, "inputs.npz"), *inputs.values())
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", _FIRST_RESULT], cwd=folder, check=True)
        return time.perf_counter() - start


def tabulate(heading: str, contests: Iterable[Contest], rounds: int) -> None:
    table = new_table(heading, "opstream", "ONNX Runtime", "OpenVINO", "ratio to the faster", "first result")
    ratios: dict[str, float] = {}
    for name, graph, inputs, work in contests:
        ours, *theirs = median_seconds(work, rounds)
        ratios[name] = ours / min(theirs)
        first = seconds_to_first_result(graph, inputs)
        table.add_row(name, *map(duration, (ours, *theirs)), f"{ratios[name]:.2f}x", f"{first:.1f} s")
    if ratios:
        show(table)
        worst = max(ratios, key=ratios.__getitem__)
        print(f"The geometric mean is {statistics.geometric_mean(ratios.values()):.2f}x.", end=" ")
        print(f"The worst is {ratios[worst]:.2f}x, for {worst}.")


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option("--rounds", default=ROUNDS, show_default=True, type=click.IntRange(1), help="Turns for each library.")
def main(words: tuple[str, ...], rounds: int) -> None:
    def is_chosen(name: str) -> bool:
        return not words or any(word.lower() in name.lower() for word in words)

    tabulate("model", from_configs(filter(is_chosen, ZOO)), rounds)
    files = {f"MiniLM {dtype}, {b}x{n}": (file, (b, n)) for dtype, file in FILES.items() for b, n in SHAPES}
    contests = (from_file(name, *files[name]) for name in filter(is_chosen, files))
    tabulate("ONNX file", itertools.chain.from_iterable(contests), rounds)


if __name__ == "__main__":
    main()
