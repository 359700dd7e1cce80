"""Real models on every local runner, beside PyTorch eager and ONNX Runtime, all in one run."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks.harness import ROUNDS, duration, median_seconds, new_table, show, verdict
from benchmarks.models import Model, minilm, resnet18, resnet50
from router import Client

EAGER, ORT = "PyTorch eager", "ONNX Runtime"
RUNNERS = ("numba", "onnxruntime", "torch", "numpy")

Targets = dict[tuple[str, str], float]
"""The most that a runner's time may be, as a multiple of a peer's."""

_CONVS: Targets = {("numba", ORT): 1.25, ("numba", EAGER): 0.6}
_RESNET18: Targets = _CONVS | {("onnxruntime", ORT): 1.15, ("torch", EAGER): 1.05, ("numpy", EAGER): 1.25}
MODELS: list[tuple[Callable[[], Model], Targets]] = [
    (functools.partial(resnet18, 1), _RESNET18),
    (functools.partial(resnet18, 8), _RESNET18),
    (resnet50, _CONVS),
    (minilm, {("numba", ORT): 1.15, ("onnxruntime", ORT): 1.15, ("numpy", EAGER): 1.25}),
]


def timed(model: Model, rounds: int) -> dict[str, float]:
    with contextlib.ExitStack() as clients:
        work = {spec: model.replay_on(clients.enter_context(Client(spec))) for spec in RUNNERS}
        work |= {ORT: model.on_onnx_runtime(), EAGER: model.eager}
        return dict(zip(work, median_seconds(list(work.values()), rounds), strict=True))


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
    table = new_table("model", "on", "time", f"to {EAGER}", "target", f"to {ORT}", "target")
    for build, targets in MODELS:
        model = build()
        seconds = times[model.name] = timed(model, rounds)
        for who, time in seconds.items():
            cells = []
            for peer in (EAGER, ORT):
                ratio, target = time / seconds[peer], targets.get((who, peer))
                cells += [f"{ratio:.2f}x", verdict(ratio, target) if target else ""]
            table.add_row(model.name, who, duration(time), *cells)
    show(table)
    if chart:
        draw(times, chart)


if __name__ == "__main__":
    main()
