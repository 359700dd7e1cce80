"""Opening the stream that a command was given."""

from pathlib import Path

import ir
from ir.loading import read_file
from router.cli.failures import warn


def open_graph(path: Path, *, recover: bool, max_memory: int | None = None) -> ir.Graph:
    """Load `path`, leaving each weight unread until it is used. Recovery reads them all, to find damage in them too."""
    graph, damage = read_file(path, mmap=True, recover=recover, max_memory=max_memory)
    if damage:
        warn(f"{path} is cut off or damaged at byte {damage.offset}; using the {len(graph.ops):,} ops before that")
    return graph
