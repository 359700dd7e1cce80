"""Ops that give one of our ops' values, but have another gradient.

An importer records ours, so that runners know and fuse it, and names the variant in a last step of its scope, as in
``features/2/<hardtanh>``. The name is saved with the scope, and only gradients read it.
"""

import contextlib

from ir.origin import Origin, within
from router.origins import attributed_to, caller_origin

HARDTANH = "hardtanh"
"""A ``clamp`` whose gradient is zero on its bounds."""

FIRST = "first"
"""A ``max`` or ``min`` whose gradient goes to the first of the elements that tie."""

EVERY_WRITE = "every write"
"""A ``scatter`` that gives a gradient to each element that it writes, even to one that it then overwrites."""

CUSTOM_BACKWARD = "custom backward of "
"""Goes before a name: a ``stop_gradient`` on a result whose gradient is not known, and must not be taken for zero."""


def variant(name: str) -> contextlib.AbstractContextManager[None]:
    """Makes the ops recorded inside that variant."""
    return attributed_to(within(caller_origin() or Origin("", 0), f"<{name}>"))
