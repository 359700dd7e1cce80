"""Time opstream beside a peer, on a machine that may be noisy.

The two take turns, round after round, so that a slow spell hits both, and the figure is a ratio of medians.
"""

import gc
import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import attrs
from rich import box
from rich.console import Console
from rich.table import Table

Work = Callable[[], object]

ROUNDS = 9
TURN_SECONDS = 0.2
BRIEF_SECONDS = 0.04
PAUSE_SECONDS = 0.3  # A library's idle threads spin for a while, and would take cores from the next one.


@attrs.frozen(kw_only=True)
class Benchmark:
    """One piece of work, done by opstream and by a peer. Each callable finishes the work before it returns."""

    name: str
    ours: Work
    theirs: Work
    peer: str
    units: int = 1  # Times are shown divided by this: the ops in a chain, say.


def median_seconds(contenders: Sequence[Work], rounds: int = ROUNDS) -> list[float]:
    """Return each contender's seconds a call: the median over the rounds of the mean over a turn."""
    turns = [[_take_turn([work], TURN_SECONDS)[0] for work in contenders] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def median_seconds_by_suite(suites: Sequence[Sequence[Work]], rounds: int) -> list[list[float]]:
    """As ``median_seconds``, for many short pieces of work: a library does all of its pieces in one turn."""
    turns = [[_take_turn(suite, BRIEF_SECONDS) for suite in suites] for _ in range(rounds)]
    return [list(map(statistics.median, zip(*times, strict=True))) for times in zip(*turns, strict=True)]


def report(benchmarks: Iterable[Benchmark], rounds: int = ROUNDS) -> None:
    """Run the benchmarks and print a table of their times and ratios."""
    table = new_table("work", "opstream", "peer", "peer's time", "ratio")
    for benchmark in benchmarks:
        ours, theirs = (
            seconds / benchmark.units for seconds in median_seconds([benchmark.ours, benchmark.theirs], rounds)
        )
        table.add_row(benchmark.name, duration(ours), benchmark.peer, duration(theirs), f"{ours / theirs:.2f}x")
    show(table)


def new_table(*headings: str) -> Table:
    return Table(*headings, box=box.MARKDOWN)


def show(table: Table) -> None:
    Console(markup=False, width=140).print(table)


def _take_turn(suite: Sequence[Work], seconds: float) -> list[float]:
    gc.collect()  # So that no library pays for another's garbage. The collector stays on.
    time.sleep(PAUSE_SECONDS)
    return [_mean_seconds(work, seconds) for work in suite]


def _mean_seconds(work: Work, seconds: float) -> float:
    work()  # Untimed: prepares plans, wakes threads and fills caches.
    calls, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < seconds:
        work()
        calls += 1
        elapsed = time.perf_counter() - start
    return elapsed / calls


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"
