"""Paths as users type them."""

import os
from pathlib import Path


def user_path(text: str) -> Path:
    """`text` with its ~ expanded, which a shell does not do after an "=". An unknown user's stays as it is."""
    return Path(os.path.expanduser(text))


def is_same_file(a: Path | int, b: Path | int) -> bool:
    """Whether two paths or descriptors lead to one file that exists."""
    try:
        return os.path.samestat(os.stat(a), os.stat(b))
    except OSError:
        return False
