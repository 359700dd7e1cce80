"""Keeps machine code on disk. A cache that is damaged or cannot be written costs time, and nothing else.

What is read from it is run, so it is used only where no other user can change it.
"""

import contextlib
import functools
import hashlib
import logging
import os
from pathlib import Path
from typing import Any

from numba.core import config
from numba.misc import appdirs

from ir.files import atomic_write
from ir.text import printable
from runners.numba.compiler.permissions import exposure, make_private

MAX_FILES = 4096

_DIGEST_BYTES = 32

log = logging.getLogger("opstream.numba")
_warned: set[Path] = set()


def folder() -> Path:
    settings: Any = config
    chosen = settings.CACHE_DIR
    return Path(chosen, "opstream") if chosen else Path(appdirs.user_cache_dir("opstream"))  # type: ignore[no-untyped-call]


def key_of(*parts: str) -> str:
    """A name for the code that ``parts`` describe, as this version of the source emits it."""
    return hashlib.sha256("\0".join([_sources(), *parts]).encode()).hexdigest()[:40]


@functools.cache
def _sources() -> str:
    runners = Path(__file__).parents[2]
    paths = sorted([*runners.glob("numba/**/*.py"), *runners.glob("numpy/*.py")])  # They share some polynomials.
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _digest(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest()


def read(key: str) -> bytes | None:
    try:
        data = _private(_private_folder() / f"{key}.code").read_bytes()
    except OSError:
        return None
    image = data[_DIGEST_BYTES:]
    return image if data[:_DIGEST_BYTES] == _digest(key, image) else None


def write(key: str, image: bytes) -> None:
    with contextlib.suppress(OSError):
        target = _private_folder() / f"{key}.code"
        target.unlink(missing_ok=True)  # It may be a link.
        with atomic_write(target) as file:
            os.chmod(file.name, 0o600)
            file.write(_digest(key, image) + image)
        if key.startswith("0") and len(files := list(target.parent.glob("*.code"))) > MAX_FILES:  # One time in 16.
            for path in sorted(files, key=lambda path: path.stat().st_mtime)[: len(files) // 2]:
                path.unlink()


def _private_folder() -> Path:
    path = Path(os.path.realpath(folder()))  # Without links, which could be changed after the check.
    make_private(path)
    return _private(path)


def _private(path: Path) -> Path:
    """``path``, unless others could change it. That is logged once, and raised as if it could not be opened."""
    if not (problem := exposure(path)):
        return path
    if folder() not in _warned:
        _warned.add(folder())
        advice = "change that, or set NUMBA_CACHE_DIR to a folder of your own"
        log.warning(printable(f"machine code is not loaded from {path}, because {problem}; {advice}"))
    raise PermissionError(problem)
