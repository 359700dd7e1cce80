"""What recording costs a training step of ResNet-18 at batch 16: in time, in memory and on disk."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from statistics import median

import click
import psutil
import torch
from torch.nn import functional

import ir
import router
from benchmarks.harness import duration, new_table, show
from benchmarks.torch_resnet import ResNet18
from ir.text import format_bytes
from router.importers.torch import Values

BATCH, ROUNDS, STEPS_A_ROUND = 16, 5, 3
VALUES: tuple[Values, ...] = ("read", "modules")


def training_step(side: int) -> Callable[[], float]:
    """On a new batch each time, with a frozen first layer."""
    model = ResNet18()
    model.conv1.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> float:
        images, labels = torch.randn(BATCH, 3, side, side), torch.randint(1000, (BATCH,))
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step


def compare_times(path: str, side: int) -> None:
    """A turn's first step is not timed, since it stores the weights."""
    step, seconds, sizes = training_step(side), dict[Values | None, list[float]](), {}
    for _ in range(ROUNDS):
        for values in (None, *VALUES):
            with router.record_torch(path, values) if values else contextlib.nullcontext():
                step()
                size, start = os.path.getsize(path) if values else 0, time.perf_counter()
                for _ in range(STEPS_A_ROUND):
                    step()
                seconds.setdefault(values, []).append((time.perf_counter() - start) / STEPS_A_ROUND)
                sizes[values] = (os.path.getsize(path) - size) // STEPS_A_ROUND if values else 0
    table, plain = new_table("values", "a step", "plain", "ratio", "file, a step"), median(seconds[None])
    for values in VALUES:
        ours = median(seconds[values])
        table.add_row(values, duration(ours), duration(plain), f"{ours / plain:.2f}x", format_bytes(sizes[values]))
    show(table)


def watch_memory(path: str, side: int, steps: int) -> None:
    step, resident = training_step(side), []
    with router.record_torch(path, "read"):
        for _ in range(steps):
            step()
            resident.append(psutil.Process().memory_info().rss)
    table, quarter = new_table("steps", "median memory"), steps // 4
    for start in range(0, 4 * quarter, quarter):
        table.add_row(f"{start + 1} to {start + quarter}", format_bytes(int(median(resident[start : start + quarter]))))
    show(table)
    copies = [name for name in ir.load(path, mmap=True).constants if name.partition("@")[0] == "conv1.weight"]
    print(f"Copies of the frozen weight in the file: {len(copies)}")


@click.command(help=__doc__)
@click.option("--side", default=224, show_default=True, help="The images' height and width.")
@click.option("--steps", default=200, show_default=True, type=click.IntRange(4), help="The steps to watch memory over.")
def main(side: int, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare_times(os.path.join(folder, "run.ops"), side)
        watch_memory(os.path.join(folder, "run.ops"), side, steps)


if __name__ == "__main__":
    main()
