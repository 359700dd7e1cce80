"""Each module op, forward and backward, beside PyTorch."""

import statistics
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from benchmarks.harness import Work, duration, median_seconds_by_suite, new_table, show
from benchmarks.op_cases import Case, cases
from ir import OpstreamError
from router import Client

RUNNERS = ("numba", "numpy")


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


@click.command()
@click.argument("names", nargs=-1)
@click.option("--runner", "specs", multiple=True, default=RUNNERS, metavar="SPEC", help="A runner to time.")
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1), help="Turns for each library.")
def main(names: tuple[str, ...], specs: tuple[str, ...], rounds: int) -> None:
    """Time the module ops beside PyTorch: all, or those whose name contains one of NAMES."""
    try:
        clients = list(map(Client, specs))
    except OpstreamError as error:
        raise click.BadParameter(str(error), param_hint="--runner") from error
    chosen = [case for case in cases() if not names or any(name in case.name for name in names)]
    if not chosen:
        raise click.UsageError(f"no case has {' or '.join(map(repr, names))} in its name")
    suites = [[prepared(client, case) for case in chosen] for client in clients]
    theirs, *ours = median_seconds_by_suite([[case.theirs for case in chosen], *suites], rounds)
    ratios = np.divide(ours, theirs)
    table = new_table("op", "sizes from", "PyTorch", *specs)
    for case, seconds, found in zip(chosen, theirs, ratios.T, strict=True):
        table.add_row(case.op, case.source, duration(seconds), *[f"{ratio:.2f}x" for ratio in found])
    show(table)
    summary = new_table("runner", "geometric mean", "worst case", "its ratio")
    for spec, found in zip(specs, ratios, strict=True):
        mean, worst = statistics.geometric_mean(found), found.max()
        summary.add_row(spec, f"{mean:.2f}x", chosen[found.argmax()].name, f"{worst:.2f}x")
    show(summary)


if __name__ == "__main__":
    main()
