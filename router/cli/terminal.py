"""Printing for people. Whatever passes through here is shown as text: never as markup or as a terminal escape."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ir.text import printable

_MAX_ROWS = 24


def print_lines(lines: Iterable[str]) -> None:
    """Print lines as they come, unwrapped, so that a long listing can be piped and searched."""
    sys.stdout.writelines(f"{_shown(line)}\n" for line in lines)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, right: Collection[str] = ()) -> None:
    """Print a table, with the columns named in `right` aligned as numbers. Nothing is ever truncated."""
    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), show_header=any(headers))
    for header in headers:
        table.add_column(Text(header), justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_shown(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else sys.maxsize)
    # If rich wrote directly, a closed pipe would make it exit with status 1, which means "they differ".
    with console.capture() as rendered:
        console.print(table)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in rendered.get().splitlines())


def shortened(rows: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """The rows, or the first and last few of very many. A recording has an output for each parameter."""
    if len(rows) <= _MAX_ROWS:
        return rows
    kept = _MAX_ROWS // 4
    return [*rows[:kept], ("...", f"{len(rows) - 2 * kept:,} more; --json lists all"), *rows[-kept:]]


def _shown(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)
