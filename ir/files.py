"""Atomic file writes: a failure leaves the old file intact."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from ir.errors import InvalidOpError, check_type

_MAX_LINKS = 40


def as_path(path: str | os.PathLike[str]) -> str:
    """Checks a path that comes from a user."""
    check_type(path, str | bytes | os.PathLike, "a file is given by its path")
    if "\0" in (text := os.fsdecode(path)):
        raise InvalidOpError(f"{path!r:.40} has a null byte, so it is not a path; for a stream's bytes, use ir.loads")
    return text


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file beside ``path``, which replaces it if the block succeeds and is removed if it raises.

    A pipe, a device or an open descriptor such as ``/dev/stdout`` is never replaced: it is written to, without seeking.
    """
    path = as_path(path)
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".{os.urandom(6).hex()}.partial")
    try:
        if not is_replaceable(path):
            descriptor = _descriptor(path)
            with io.BufferedWriter(_Sequential(path if descriptor is None else os.dup(descriptor), "w")) as stream:
                yield stream
            return
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename in (None, temporary):
            error.filename = path
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def is_replaceable(path: str | os.PathLike[str]) -> bool:
    """Whether ``path`` names a regular file, or nothing yet."""
    # A path that does not exist as written, such as absent/../pipe, may still resolve to one that does.
    spellings = (path, os.path.realpath(path))
    return _descriptor(path) is None and all(os.path.isfile(name) or not os.path.exists(name) for name in spellings)


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """The descriptor of this process that ``path`` leads to, as ``/dev/stdout`` leads to 1."""
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        if os.path.realpath(folder) == os.path.realpath("/dev/fd") and name.isdecimal() and os.path.exists(path):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


class _Sequential(io.FileIO):
    """A file with no position. ``/dev/null`` and files opened for appending accept a seek, and then ignore it."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        raise io.UnsupportedOperation("a pipe or a device has no position")
