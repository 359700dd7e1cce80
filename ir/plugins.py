"""Finds what other installed packages add, through their entry points."""

import functools
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def entry_points(group: str) -> Iterable["EntryPoint"]:
    from importlib import metadata  # Slow to import, and most programs never need it.

    return metadata.entry_points(group=group)


@functools.cache
def load_op_plugins() -> None:
    """Imports the modules of the group ``opstream.ops``, which define op classes and register their rules."""
    for point in entry_points("opstream.ops"):
        try:
            point.load()
        except Exception as error:
            logging.getLogger("opstream").warning("the op plugin %r cannot be loaded: %r", point.name, error)
