"""Keeps machine code on disk. A cache that is damaged or cannot be written costs time, and nothing else."""

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import Any

from numba.core import config
from numba.misc import appdirs

from ir.files import atomic_write

MOST_FILES = 4096

_DIGEST_BYTES = 32


def folder() -> Path:
    settings: Any = config
    chosen = settings.CACHE_DIR
    return Path(chosen, "opstream") if chosen else Path(appdirs.user_cache_dir("opstream"))  # type: ignore[no-untyped-call]


def key_of(*parts: str) -> str:
    """A name for the code that ``parts`` describe, as this release of the kernels writes it."""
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
        data = (folder() / f"{key}.code").read_bytes()
    except OSError:
        return None
    image = data[_DIGEST_BYTES:]
    return image if data[:_DIGEST_BYTES] == _digest(key, image) else None


def write(key: str, image: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(folder() / f"{key}.code") as file:
            file.write(_digest(key, image) + image)
        if key.startswith("0") and len(files := list(folder().glob("*.code"))) > MOST_FILES:  # One time in sixteen.
            for path in sorted(files, key=lambda path: path.stat().st_mtime)[: len(files) // 2]:
                path.unlink()
