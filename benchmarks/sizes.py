"""One saved file at many sizes, on the compiled runner: time beside ONNX Runtime's, memory, and sizes that come back.

Each run of the requests is a new process, so it pays for all preparation.
"""

import concurrent.futures
import functools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import ir
import router
from benchmarks.harness import duration, median_seconds, new_table, show
from ir.dtype import Array
from router import Client

ROUNDS = 3
REQUESTS = 300
SEEN_SIZES = [(1, 12), (8, 128)]
IMAGES = [(1, 3, 224 + step, 288 - 3 * step) for step in range(0, 40, 2)]
NAMES = "input_ids", "attention_mask", "token_type_ids"


def request(batch: int, length: int) -> dict[str, Array]:
    """Sentences of up to ``length`` tokens, padded."""
    random = np.random.default_rng([batch, length])
    mask = (np.arange(length) < random.integers(length // 2, length + 1, (batch, 1))).astype(np.int64)
    return dict(zip(NAMES, [random.integers(1000, 30000, mask.shape) * mask, mask, 0 * mask], strict=True))


def replay(client: Client, graph: ir.Graph, inputs: dict[str, Array]) -> Array:
    result: dict[str, router.Tensor] | router.Tensor = client.run(graph, *inputs.values())
    return (result["last_hidden_state"] if isinstance(result, dict) else result).numpy()


def opened(path: Path) -> Callable[[dict[str, Array]], Any]:
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda inputs: session.run(None, inputs)[0]
    return functools.partial(replay, Client("numba"), ir.load(path))


def serve(path: Path) -> tuple[float, float]:
    """The seconds for all the requests once the file is open, and the MiB that those after the first add."""
    sizes = np.random.default_rng(0).integers((1, 4), (9, 129), (REQUESTS, 2)).tolist()
    first, *others = (request(*size) for size in sizes)
    run, process = opened(path), psutil.Process()
    start = time.perf_counter()
    run(first)
    memory = process.memory_info().rss
    for inputs in others:
        run(inputs)
    return time.perf_counter() - start, (process.memory_info().rss - memory) / (1 << 20)


def new_image_sizes(path: Path) -> tuple[float, float]:
    """The median seconds of a size's first replay, and of its second."""
    graph, seconds = ir.load(path), []
    with Client("numba") as client:
        for shape in np.repeat(IMAGES, 2, 0):
            image, start = np.ones(shape, np.float32), time.perf_counter()
            client.run(graph, image).numpy()
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[::2]), statistics.median(seconds[1::2])


def report_requests(files: dict[str, Path], onnx: Path, in_new_process: Callable[..., Any]) -> None:
    runs: dict[tuple[str, str], list[tuple[float, float]]] = {}
    theirs = []
    for turn in range(ROUNDS):
        theirs.append(in_new_process(serve, onnx)[0])
        for name, path in files.items():
            os.environ["NUMBA_CACHE_DIR"] = f"{path}.cache{turn}"
            for state in ("empty", "filled"):
                runs.setdefault((name, state), []).append(in_new_process(serve, path))
    table = new_table(f"{REQUESTS} requests, MiniLM from", "kernel cache", "numba", "ONNX Runtime", "ratio", "growth")
    for (name, state), found in runs.items():
        (ours, growth), peer = map(statistics.median, zip(*found, strict=True)), statistics.median(theirs)
        table.add_row(name, state, f"{ours:.2f} s", f"{peer:.2f} s", f"{ours / peer:.2f}x", f"{growth:.0f} MiB")
    show(table)


def report_seen_sizes(files: dict[str, Path], onnx: Path, importers: dict[str, Callable[..., ir.Graph]]) -> None:
    table, reference = new_table("MiniLM from", "size", "seen before", "imported for it", "ratio"), opened(onnx)
    for name, path in files.items():
        for size in SEEN_SIZES:
            inputs, graphs = request(*size), [ir.load(path), importers[name](size)]
            with Client("numba") as client:
                works = [functools.partial(replay, client, graph, inputs) for graph in graphs]
                for work in works:
                    np.testing.assert_allclose(work(), reference(inputs), atol=1e-3)
                named, fixed = median_seconds(works)
            table.add_row(name, "x".join(map(str, size)), duration(named), duration(fixed), f"{named / fixed:.2f}x")
    show(table)


def main() -> None:
    import transformers  # The measuring processes import this module, and need no PyTorch.
    from huggingface_hub import hf_hub_download

    from benchmarks.models import FirstOutput

    onnx = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    importers: dict[str, Callable[..., ir.Graph]] = {
        "PyTorch": lambda size: router.from_torch(module, **dict.fromkeys(NAMES, ir.Spec(size, "i64"))),
        "ONNX": lambda size: router.from_onnx(onnx, shapes=dict(zip(NAMES, [size] * 3, strict=True))),
    }
    context = multiprocessing.get_context("spawn")

    def in_new_process(*call: Any) -> Any:
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            return pool.submit(*call).result()

    with tempfile.TemporaryDirectory() as folder:
        files, resnet = {name: Path(folder, f"{name}.ops") for name in importers}, Path(folder, "resnet.ops")
        importers["PyTorch"](("batch", "length")).save(files["PyTorch"])
        router.from_onnx(onnx).save(files["ONNX"])
        report_seen_sizes(files, onnx, importers)
        report_requests(files, onnx, in_new_process)

        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        router.from_torch(FirstOutput(model), ir.Spec(("batch", 3, "height", "width"))).save(resnet)
        first, second = in_new_process(new_image_sizes, resnet)
    table = new_table("work", "first replay", "second", "ratio")
    table.add_row("ResNet-50 at a new image size", duration(first), duration(second), f"{first / second:.2f}x")
    show(table)


if __name__ == "__main__":
    main()
