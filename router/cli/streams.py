"""Opening the stream that a command was given."""

from pathlib import Path

import ir
from router.cli.failures import warn


def open_graph(path: Path, *, recover: bool, max_memory: int | None = None) -> ir.Graph:
    """Load `path`, leaving each weight unread until it is used. Recovery reads them all, to find damage in them too."""
    if not recover:
        return ir.load(path, mmap=True, max_memory=max_memory)
    try:
        graph = ir.load(path, mmap=True, max_memory=max_memory)
        for constant in (*graph.constants.values(), *graph.expected.values(), *graph.defaults.values()):
            constant.numpy()
    except ir.FormatError as error:
        graph = ir.load(path, mmap=True, recover=True, max_memory=max_memory)
        warn(f"{path} is cut off or damaged at byte {error.offset}; using the {len(graph.ops):,} ops before that")
    return graph
