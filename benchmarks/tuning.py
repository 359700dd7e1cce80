"""Tunes each whole model, and then times the result beside each runner alone, in a measurement of its own."""

import contextlib
import time

import click

import router
from benchmarks.harness import ROUNDS, duration, median_seconds, new_table, show
from benchmarks.whole_models import MODELS, RUNNERS
from router import Client


@click.command(help=__doc__)
@click.option("--max-seconds", default=60.0, show_default=True, help="The time that each tuning is given.")
@click.option("--rounds", default=ROUNDS, show_default=True, type=click.IntRange(1), help="Turns for each runner.")
def main(max_seconds: float, rounds: int) -> None:
    table = new_table("model", "tuning took", "it chose", "time", "best runner alone", "its time", "ratio")
    for build in MODELS:
        model, start = build(), time.perf_counter()
        inputs = dict(zip(model.graph.inputs, model.inputs.values(), strict=True))
        tuning = router.tune(model.graph, inputs, max_seconds=max_seconds)
        took = time.perf_counter() - start
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(client) for client in (tuning.client(), *map(Client, RUNNERS))]
            tuned, *alone = median_seconds(list(map(model.replay_on, clients)), rounds)
        seconds, best = min(zip(alone, RUNNERS, strict=True))
        chosen = " and ".join(dict.fromkeys([tuning.runner, *tuning.routes.values()]))
        row = f"{took:.0f} s", chosen, duration(tuned), best, duration(seconds), f"{tuned / seconds:.2f}x"
        table.add_row(model.name, *row)
    show(table)


if __name__ == "__main__":
    main()
