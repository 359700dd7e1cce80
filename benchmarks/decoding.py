"""One token of SmolLM2 with a cache of 2,048 slots, beside transformers' eager model, and in bf16 beside f32."""

import contextlib
import copy
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import transformers

import ir
import router
from benchmarks.harness import Benchmark, duration, median_seconds, new_table, report, show
from examples import generate
from ir.text import format_bytes
from router import Client

FILLED = (32, 2000)
TOKEN = [[100]]


def one_token(step: Callable[..., router.Tensor], model: Any, filled: int) -> Benchmark:
    """Each call of either side writes the same slot. transformers' cache is its default, which has no empty slots."""
    prompt = np.random.default_rng(0).integers(1000, size=(1, filled))
    step(prompt, 0)
    with torch.inference_mode():
        model(torch.tensor(prompt), None, None, cache := transformers.DynamicCache(), logits_to_keep=1)

    def ours() -> Any:
        return step(TOKEN, filled).numpy()

    @torch.inference_mode()
    def theirs() -> Any:
        logits = model(torch.tensor(TOKEN), None, None, cache).logits[0, -1]
        cache.crop(-1)
        return logits.numpy()

    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    return Benchmark(name=f"a token after {filled:,}", ours=ours, theirs=theirs, peer="transformers")


def peak_bytes(step: Callable[..., router.Tensor]) -> int:
    """The most that NumPy and Python allocate at once during a token. A copy of one layer's keys would show."""
    tracemalloc.start()
    step(TOKEN, 0).numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare_dtypes(runner: str, model: Any) -> None:
    """The checkpoint is in bf16. So that the f32 weights need all their bits, the last bit of each is set."""
    graphs = {
        "f32 that fits bf16": generate.graph_of(model),
        "bf16": generate.graph_of(copy.deepcopy(model).bfloat16()),
    }
    for weight in (finer := copy.deepcopy(model)).parameters():
        weight.data.view(torch.int32).bitwise_or_(1)
    graphs = {"f32": generate.graph_of(finer)} | graphs
    with contextlib.ExitStack() as clients:
        tokens, sizes = [], []
        for graph in graphs.values():
            tracemalloc.start()
            step = router.stateful(graph, clients.enter_context(Client(runner)))
            step([range(FILLED[0])], 0).numpy()
            tokens.append(lambda step=step: step(TOKEN, FILLED[0]).numpy())
            sizes.append(tracemalloc.get_traced_memory()[0] + sum(x.ir.nbytes for x in graph.constants.values()))
            tracemalloc.stop()
        times = median_seconds(tokens)
    table = new_table("weights", "a token", "ratio", "memory", "ratio")
    for name, seconds, size in zip(graphs, times, sizes, strict=True):
        table.add_row(
            name, duration(seconds), f"{seconds / times[0]:.2f}x", format_bytes(size), f"{size / sizes[0]:.2f}x"
        )
    show(table)


@click.command(help=__doc__)
@click.option("--runner", default="numba", show_default=True, metavar="SPEC", help="The runner to time.")
@click.option("--model", "path", type=click.Path(exists=True, path_type=Path), help="A file from examples/generate.py.")
def main(runner: str, path: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            generate.import_model(path := Path(folder, "smollm2.ops"))
        graph = ir.load(path)
    model = transformers.AutoModelForCausalLM.from_pretrained(generate.MODEL, dtype=torch.float32)
    with Client(runner) as client:
        step = router.stateful(graph, client)
        report(one_token(step, model, filled) for filled in FILLED)
        if runner.startswith(("numba", "numpy")):
            sizes = [tensor.nbytes for tensor in graph.state.values()]
            cache = f"The cache is {len(sizes)} tensors of {format_bytes(sizes[0])}."
            print(f"{cache} A token allocates at most {format_bytes(peak_bytes(step))} at once.")
    compare_dtypes(runner, model)


if __name__ == "__main__":
    main()
