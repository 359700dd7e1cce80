"""Long lists of names, cut short for a message."""

from collections.abc import Iterable


def abridged(names: Iterable[str], most: int, *, counted: bool = False) -> str:
    """``a, b, ...``, or if the rest are ``counted``, ``a, b and 3 more``."""
    listed = list(names)
    shown, rest = ", ".join(listed[:most]), len(listed) - most
    if rest <= 0:
        return shown
    return f"{shown} and {rest:,} more" if counted else f"{shown}, ..."
