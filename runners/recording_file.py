"""A stream file that grows while a program runs."""

import contextlib
import errno
import io
import itertools
import os
import re
import typing
from collections.abc import Iterator

from ir import OpstreamError, TensorIr
from ir.codec.frames import END_BYTES, FrameWriter, end_frame
from ir.codec.records import RecordWriter
from ir.codec.writer import GraphWriter
from ir.dtype import Array
from ir.files import is_replaceable
from ir.memory import NO_LIMIT
from ir.text import format_bytes
from runners.forks import after_fork


class RecordingError(OpstreamError, OSError):
    """A recording cannot be written. The program's tensors are unharmed."""


class RecordingFile:
    """What was flushed can be recovered after a crash. A write that fails ends the stream there, and closes the file.

    A forked child finds it closed.
    """

    def __init__(self, path: str | os.PathLike[str], version: int = 1, max_size: int = NO_LIMIT) -> None:
        self.path, self._max_size = os.fspath(path), max(max_size, 2 * END_BYTES)
        try:
            # A graph may have the old file mapped, and would crash if that were cut short.
            if os.path.isfile(path) and is_replaceable(path):
                os.unlink(os.path.realpath(path))
            self._file = open(path, "wb")  # noqa: SIM115
        except OSError as error:
            raise RecordingError(f"cannot record to {self.path}: {error.strerror}") from None
        after_fork(self, RecordingFile._leave_to_parent)
        self.size = self._flushed = 0
        self._is_regular = os.path.isfile(path)
        self._records = RecordWriter(FrameWriter(self._write, version))
        self.writer = GraphWriter(self._records)
        self._names: set[str] = set()
        self._constants, self._outputs = itertools.count(), itertools.count()

    @property
    def is_open(self) -> bool:
        return not self._file.closed

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Every write belongs inside this."""
        try:
            yield
        except BaseException as error:  # Half a frame may be out, and nothing after it could be read.
            advice = "" if self._end_early() else ", with recover=True (on the command line, --recover)"
            if not isinstance(error, OSError):
                raise
            raise RecordingError(
                f"the recording {self.path} has stopped: {error.strerror or error}. The program's tensors are "
                f"unharmed, and what was written can be opened{advice}"
            ) from None

    def constant(self, name: str | None, tensor: TensorIr, array: Array, kind: str = "data") -> None:
        """Adds a constant. One without a name of its own gets a number, as in ``data@7``."""
        number = next(self._constants)
        if not name or name in self._names or re.search(r"@\d+$", name):
            name = f"{name or kind}@{number}"
        else:
            self._names.add(name)
        with self._flushing():
            self.writer.constant(name, tensor, array)

    def output(self, number: int, array: Array | None, name: str | None = None) -> None:
        with self._flushing():
            self.writer.output(name or f"output.{next(self._outputs)}", number, array)

    def value(self, number: int, array: Array, label: str) -> None:
        with self._flushing():
            self.writer.value(number, array, label)

    def flush(self) -> None:
        self._records.flush()
        self._file.flush()
        self._flushed = self.size

    def seal(self) -> None:
        """Makes the file a whole stream for now. What is written next overwrites its end."""
        self.flush()
        if self._file.seekable():
            self._end()
            self._file.seek(self._flushed)

    def finish(self) -> None:
        self.flush()
        self._end()
        if self._is_regular:
            os.fsync(self._file.fileno())
        self._file.close()

    @contextlib.contextmanager
    def _flushing(self) -> Iterator[None]:
        """For a tensor, which may not fit: the ops before it are kept even so."""
        self.flush()
        yield
        self.flush()

    def _write(self, data: bytes | memoryview) -> None:
        if self.size + len(data) + END_BYTES > self._max_size:
            raise OSError(errno.EFBIG, f"it has reached its maximum size, {format_bytes(self._max_size)}")
        self.size += self._file.write(data)

    def _end(self) -> None:
        self._file.write(end_frame(self._flushed))
        self._file.flush()

    def _end_early(self) -> bool:
        """Ends the stream after the last flush, and says whether that worked."""
        raw = typing.cast(io.FileIO, self._file.raw)
        try:
            with raw:  # Closed beneath its buffer, whose contents are dropped.
                raw.truncate(raw.seek(self._flushed))
                return raw.write(end_frame(self._flushed)) == END_BYTES
        except (OSError, ValueError):
            return False

    def _leave_to_parent(self) -> None:
        """Closes the file beneath its buffer, since the parent will write what that holds."""
        self._file.raw.close()
