"""Real models on every local runner, beside PyTorch eager and ONNX Runtime, all in one run."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks.harness import ROUNDS, duration, median_seconds, new_table, show
from benchmarks.models import Model, minilm, resnet18, resnet50
from router import Client

EAGER, ORT = "PyTorch eager", "ONNX Runtime"
RUNNERS = ("numba", "onnxruntime", "torch", "numpy")
MODELS: list[Callable[[], Model]] = [functools.partial(resnet18, 1), functools.partial(resnet18, 8), resnet50, minilm]


def timed(model: Model, rounds: int) -> dict[str, float]:
    with contextlib.ExitStack() as clients:
        work = {spec: model.replay_on(clients.enter_context(Client(spec))) for spec in RUNNERS}
        work |= {ORT: model.on_onnx_runtime(), EAGER: model.eager}
        return dict(zip(work, median_seconds(list(work.values()), rounds), strict=True))


def tabulate(times: dict[str, dict[str, float]]) -> None:
    table = new_table("time", *times)
    for who in (*RUNNERS, ORT, EAGER):
        table.add_row(who, *(duration(seconds[who]) for seconds in times.values()))
    show(table)
    for peer in (EAGER, ORT):
        table = new_table(f"ratio to {peer}'s time", *times)
        for spec in RUNNERS:
            table.add_row(spec, *(f"{seconds[spec] / seconds[peer]:.2f}x" for seconds in times.values()))
        show(table)


def draw(times: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4.6), layout="constrained")
    for axes, (name, seconds) in zip(figure.subplots(2, 2, sharex=True).flat, times.items(), strict=True):
        order = sorted(seconds, key=seconds.__getitem__, reverse=True)
        labels = [f'opstream "{who}"' if who in RUNNERS else who for who in order]
        colours = ["#2f6fb5" if who in RUNNERS else "#a9adb3" for who in order]
        bars = axes.barh(labels, [seconds[who] / seconds[EAGER] for who in order], color=colours)
        axes.bar_label(bars, [duration(seconds[who]) for who in order], padding=3, fontsize=9)
        axes.set_title(name, loc="left", fontsize=11)
        axes.margins(x=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("time as a multiple of PyTorch eager's (less is better)", fontsize=10)
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Draw the times in this picture.")
@click.option("--rounds", default=ROUNDS, show_default=True, type=click.IntRange(1), help="Turns for each library.")
def main(chart: Path | None, rounds: int) -> None:
    times: dict[str, dict[str, float]] = {}
    for build in MODELS:
        model = build()
        times[model.name] = timed(model, rounds)
    tabulate(times)
    if chart:
        draw(times, chart)


if __name__ == "__main__":
    main()
