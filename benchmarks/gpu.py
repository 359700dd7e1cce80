"""Models in bf16 on a GPU: "torch" and "inductor" beside PyTorch's eager mode and torch.compile.

The weights are untrained. Every contender takes and gives torch.Tensors on the device, and each call is followed by a
wait for the device. The contenders take turns, and a time is the median of all of one's calls.
"""

import contextlib
import functools
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import click
import torch
import transformers

import router
from benchmarks.harness import new_table, show
from benchmarks.torch_resnet import ResNet18
from router.importers.torch.backend import backend

Work = Callable[[], torch.Tensor]

ROUNDS = 5
CALLS = 20
WARM_UPS = 5
BACKEND_INPUT = (32, 3, 224, 224)
RATIOS = {"torch": "eager", "inductor": "torch.compile"}


@attrs.frozen
class Row:
    """A model of the transformers library, and the shape of its input: images, or else tokens."""

    name: str
    kind: str
    shape: tuple[int, ...]
    settings: Mapping[str, Any] = attrs.field(factory=dict)

    def build(self, device: str) -> tuple[torch.nn.Module, torch.Tensor]:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(self.kind, **self.settings)
        with torch.device(device):
            model = transformers.AutoModel.from_config(config)  # type: ignore[no-untyped-call]
            x = torch.randn(self.shape).bfloat16() if len(self.shape) == 4 else torch.randint(1, 100, self.shape)
        return _LastHiddenState(model).bfloat16().eval().requires_grad_(False), x


_LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8, "use_cache": False}
ROWS = [
    Row("ResNet-50, batch 1", "resnet", (1, 3, 224, 224)),
    Row("ResNet-50, batch 64", "resnet", (64, 3, 224, 224)),
    Row("BERT-base, 1x128", "bert", (1, 128)),
    Row("BERT-base, 64x128", "bert", (64, 128)),
    Row("ViT-B/16, batch 64", "vit", (64, 3, 224, 224)),
    Row("four Llama layers of width 2048, 2,048 tokens", "llama", (1, 2048), {"num_hidden_layers": 4, **_LLAMA}),
]


class _LastHiddenState(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x).last_hidden_state


@contextlib.contextmanager
def contenders(row: Row, device: str) -> Iterator[dict[str, Work]]:
    model, x = row.build(device)
    graph = router.from_torch(model, x)
    torch.compiler.reset()
    compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
    with router.Client(f"torch:{device}") as plain, router.Client(f"inductor:{device}") as inductor, torch.no_grad():
        yield {
            "eager": functools.partial(model, x),
            "torch": lambda: plain.run(graph, x).torch(),
            "torch.compile": functools.partial(compiled, x),
            "inductor": lambda: inductor.run(graph, x).torch(),
        }


def backend_contenders(device: str) -> dict[str, Work]:
    """ResNet-18 in f32, as it is and through our backend of torch.compile."""
    model, x = ResNet18().to(device).eval().requires_grad_(False), torch.randn(BACKEND_INPUT, device=device)
    compiled = torch.compile(model, backend=backend, options={"runner": f"torch:{device}"})

    def eager() -> Any:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # As in the runner.
            return model(x)

    return {"eager": eager, "backend": functools.partial(compiled, x)}


def warm_up(work: Work) -> int:
    """Gives the working memory: the most that PyTorch then holds on a GPU, beyond what it keeps after one call."""
    on_gpu = work().is_cuda
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved() if on_gpu else 0
    for _ in range(WARM_UPS):
        work()
    return torch.cuda.max_memory_reserved() - before if on_gpu else 0


def check(works: Mapping[str, Work]) -> None:
    """A wrong result has no speed. Over a whole model, two sound runs in bf16 drift apart by a few percent."""
    expected = works["eager"]().float()
    for name, work in works.items():
        if not (error := (work().float() - expected).norm() / expected.norm()) < 0.1:
            raise AssertionError(f"{name} is off by {error:.2g} of eager's result")


def median_milliseconds(works: Mapping[str, Work], rounds: int = ROUNDS) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            for _ in range(CALLS):
                start = time.perf_counter()
                if work().is_cuda:
                    torch.cuda.synchronize()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(found) for name, found in times.items()}


def report(rows: list[Row], device: str) -> None:
    names = [name for ours, theirs in RATIOS.items() for name in (theirs, ours)]
    table = new_table("model, in ms", *names, "torch / eager", "inductor / torch.compile", "MiB: eager, torch")
    for row in rows:
        with contenders(row, device) as works:
            memory = {name: warm_up(work) for name, work in works.items()}
            check(works)
            times = median_milliseconds(works)
        ratios = [f"{times[ours] / times[theirs]:.2f}x" for ours, theirs in RATIOS.items()]
        sizes = f"{memory['eager'] >> 20}, {memory['torch'] >> 20}"
        table.add_row(row.name, *(f"{times[name]:.2f}" for name in names), *ratios, sizes)
    show(table)


@click.command(help=__doc__)
@click.option("--device", default="cuda", show_default=True)
def main(device: str) -> None:
    report(ROWS, device)
    works = backend_contenders(device)
    for work in works.values():
        warm_up(work)
    check(works)
    eager, ours = median_milliseconds(works).values()
    print(f"ResNet-18, batch 32, f32: eager {eager:.2f} ms, our backend {ours:.2f} ms, {ours / eager:.2f}x")


if __name__ == "__main__":
    main()
