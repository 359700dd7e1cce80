"""The file that a command writes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ir.files import atomic_write
from router.cli.failures import BadInputError


@contextmanager
def open_destination(path: Path, *, source: Path) -> Iterator[IO[bytes]]:
    """Give a file that replaces `path` only if the block succeeds. Enter it before long work, to fail early."""
    with ExitStack() as stack:
        try:
            if path.is_dir():
                raise BadInputError(f"can't write {path}: it is a folder")
            if path.exists() and path.samefile(source):
                raise BadInputError(f"can't write {path}: it is the file being read")
            file = stack.enter_context(atomic_write(path))
        except OSError as error:
            raise BadInputError(f"can't write {path}: {error.strerror}") from error
        yield file


def check_destination(path: Path, *, source: Path) -> None:
    """Fail early if `path` could not be written, for a command that may turn out to have nothing to write."""
    with suppress(_Probed), open_destination(path, source=source):
        raise _Probed


class _Probed(Exception):
    pass
