"""A progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ir.text import printable


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a `progress(done, total)` callback. It draws on standard error if that is a terminal, and is erased after.

    The bar has no thread of its own, so it takes no time from work that is being measured.
    """
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task, drawn = bar.add_task(printable(label), total=None), 0.0

        def progress(done: int, total: int) -> None:
            nonlocal drawn
            if (now := bar.get_time()) - drawn >= 0.1 or done == total:
                drawn = now
                bar.update(task, completed=done, total=total, refresh=True)

        yield progress
