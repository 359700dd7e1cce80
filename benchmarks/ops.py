"""Each module op, forward and backward, beside PyTorch."""

import statistics
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.harness import Work, duration, median_seconds_by_suite
from benchmarks.op_cases import Case, cases
from ir import OpstreamError
from router import Client

MEAN_TARGET, WORST_TARGET = 2, 10


def prepared(client: Client, case: Case) -> Work:
    """The case as work for ``client``, with its inputs in place and its result checked."""
    function, tensors = case.function, [client.tensor(tensor.contiguous().numpy()) for tensor in case.arguments]

    def work() -> object:
        result = function(*tensors)
        client.sync()
        return result

    for ours, theirs in zip(_arrays(work()), _arrays(case.theirs()), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * abs(theirs).max(), err_msg=case.name)
    return work


def _arrays(result: Any) -> Iterator[Any]:
    return (tensor.numpy() for tensor in (result if isinstance(result, tuple) else [result]))


def _verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f}x (target {target}x, {'met' if ratio <= target else 'MISSED'})"


@click.command()
@click.argument("names", nargs=-1)
@click.option("--runner", default="numpy", show_default=True, metavar="SPEC", help="The runner to time.")
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1), help="Turns for each library.")
def main(names: tuple[str, ...], runner: str, rounds: int) -> None:
    """Time the module ops beside PyTorch: all, or those whose name holds one of NAMES."""
    try:
        client = Client(runner)
    except OpstreamError as error:
        raise click.BadParameter(str(error), param_hint="--runner") from error
    with client:
        chosen = [case for case in cases() if not names or any(name in case.name for name in names)]
        if not chosen:
            raise click.UsageError(f"no case has {' or '.join(map(repr, names))} in its name")
        suites = [prepared(client, case) for case in chosen], [case.theirs for case in chosen]
        times = median_seconds_by_suite(suites, rounds)
    table, ratios = Table("op", "as in", "opstream", "PyTorch", "ratio", box=box.MARKDOWN), {}
    for case, ours, theirs in zip(chosen, *times, strict=True):
        ratios[case.name] = ours / theirs
        table.add_row(case.op, case.source, duration(ours), duration(theirs), f"{ours / theirs:.2f}x")
    console, worst = Console(markup=False, width=120), max(ratios, key=ratios.__getitem__)
    console.print(table)
    console.print(
        f"geometric mean of {len(ratios)}: {_verdict(statistics.geometric_mean(ratios.values()), MEAN_TARGET)}"
    )
    console.print(f"worst, {worst}: {_verdict(ratios[worst], WORST_TARGET)}")


if __name__ == "__main__":
    main()
