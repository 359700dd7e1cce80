"""The file that a command writes."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import IO

import click

from ir.files import atomic_write, is_replaceable
from router.cli.failures import BadInputError, warn
from router.cli.paths import is_same_file
from router.cli.streams import is_onnx, weight_files

_STDOUT = 1


@contextmanager
def open_destination(path: Path, suffixes: Sequence[str], sources: Iterable[Path | None]) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` only if the block succeeds. Enter it before long work, to fail early.

    Args:
        suffixes: The suffixes of the formats that the command writes, with the default first.
        sources: The files that the command reads, with None for an option that was not given.
    """
    _validate(path, suffixes, sources)
    with _opened(path) as file:
        yield file


def check_destination(path: Path, suffixes: Sequence[str], sources: Iterable[Path | None]) -> None:
    """Fail early as `open_destination` does, for a command that saves by path or may have nothing to write."""
    _validate(path, suffixes, sources)
    if is_replaceable(path):  # Opening a pipe only to close it would give its reader end-of-file.
        with suppress(_Probed), _opened(path):
            raise _Probed


def protect_sources(path: Path, sources: Iterable[Path | None]) -> None:
    """Refuse to write `path` if it is one of `sources`, or holds the weights of one, under any name."""
    # What gets replaced is the resolved path, which for absent/../x.npy exists though the path does not.
    resolved = Path(os.path.realpath(path))
    for source in filter(None, sources):
        has_weights = is_onnx(source) and os.path.isfile(resolved)  # Only an existing file can hold them.
        for read in (source, *(weight_files(source) if has_weights else ())):
            if is_same_file(path, read) or is_same_file(resolved, read):
                raise BadInputError(f"can't write {path}: it is the file being read{f' as {read}' * (read != path)}")


def is_standard_output(path: Path) -> bool:
    return is_same_file(path, _STDOUT) and not is_same_file(path, Path(os.devnull))


def _validate(path: Path, suffixes: Sequence[str], sources: Iterable[Path | None]) -> None:
    if os.path.isdir(path):
        raise BadInputError(f"can't write {path}: it is a folder")
    protect_sources(path, sources)
    if is_standard_output(path):
        context = click.get_current_context()
        if context.params.get("as_json"):
            raise BadInputError(f"can't write {path}: it is standard output, where --json prints")
        context.with_resource(redirect_stdout(sys.stderr))  # The report would corrupt the data.
    if path.suffix.lower() not in ("", *suffixes):
        warn(f"{path} will be in the {suffixes[0]} format: this command cannot write {path.suffix} files")


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(atomic_write(path))
        except OSError as error:
            raise BadInputError(f"can't write {path}: {error.strerror}") from error
        yield file


class _Probed(Exception):
    pass
