"""Loads graphs from files and bytes, and dumps them to bytes."""

import io
import mmap as memory_map
import os
import stat
from typing import Any

import attrs
import numpy as np

from ir.codec.frames import FrameReader, MappedPayload
from ir.codec.reader import GraphReader
from ir.codec.records import RecordReader, array_from, decoding
from ir.codec.sniff import why_not_a_stream
from ir.codec.writer import write_stream
from ir.dtype import Array
from ir.errors import FormatError
from ir.files import as_path
from ir.graph import Graph
from ir.graph_data import Source
from ir.memory import DefaultLimit, default_memory, parse_size
from ir.tensor import TensorIr
from ir.text import printable
from ir.weights import shared


def dumps(graph: Graph, *, origins: bool = True) -> bytes:
    """The bytes that ``graph.save`` would write."""
    buffer = io.BytesIO()
    write_stream(graph, buffer, origins=origins)
    return buffer.getvalue()


def load(
    path: str | os.PathLike[str], *, mmap: bool = False, recover: bool = False, max_memory: int | str | None = None
) -> Graph:
    """Reads a saved graph, checking every checksum and every op's rule.

    Args:
        mmap: Memory-map the weights instead of reading them, and check each on its first use.
        recover: Return the complete ops before any damage, instead of rejecting the file.
        max_memory: The memory limit for running the graph in this process, beyond the file's own data: bytes, or a
            size such as ``"32G"``. The default is half of the machine's memory.
    """
    return read_file(path, mmap=mmap, recover=recover, max_memory=max_memory)[0]


def read_file(
    path: str | os.PathLike[str], *, mmap: bool, recover: bool, max_memory: int | str | None
) -> tuple[Graph, FormatError | None]:
    """What ``load`` returns, and the damage that it recovered from, if any."""
    name, limit = printable(as_path(path)), _limit(max_memory)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):  # A pipe has no size to check frames' lengths against.
                start = file.read(64)
                data = start if why_not_a_stream(start) else start + file.read()
                return _read(io.BytesIO(data), len(data), name, recover, None, limit)
            mapping = None
            if mmap and status.st_size:
                mapping = memoryview(memory_map.mmap(file.fileno(), 0, access=memory_map.ACCESS_READ))
            return _read(file, status.st_size, name, recover, mapping, limit)
    except FileNotFoundError:
        raise FormatError(f"{name} does not exist: there is no such file") from None
    except OSError as error:
        problem = "it is a folder (a directory), not a file" if os.path.isdir(path) else error.strerror
        raise FormatError(f"{name} cannot be read: {problem}") from None


def loads(data: bytes | bytearray | memoryview, *, recover: bool = False, max_memory: int | str | None = None) -> Graph:
    """Reads a graph from the result of ``dumps``. The options are those of ``load``."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise FormatError(f"loads takes bytes, not {type(data).__name__}; to read a file, use ir.load")
    return _read(io.BytesIO(data), memoryview(data).nbytes, "the data", recover, None, _limit(max_memory))[0]


def _limit(max_memory: int | str | None) -> int:
    return DefaultLimit(default_memory()) if max_memory is None else parse_size(max_memory)


@attrs.frozen
class _MappedTensor:
    payload: MappedPayload
    tensor: TensorIr
    file: str

    def read(self) -> Array:
        try:
            return array_from(self.payload.checked(), self.tensor)
        except FormatError as error:
            offset = self.payload.offset
            raise FormatError(f"{self.file} is damaged at byte {offset}, in {self.tensor}: {error}", offset) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy holds the value itself, and needs no file."""
        return np.asarray, (self.read(),)


def _read(
    file: io.BufferedIOBase, size: int, name: str, recover: bool, mapping: memoryview | None, limit: int
) -> tuple[Graph, FormatError | None]:
    if problem := why_not_a_stream(file.read(64)):
        raise FormatError(f"{name} is not an opstream file: {problem}", 0)
    file.seek(0)
    try:
        frames = FrameReader(file, size)
    except FormatError as error:
        raise FormatError(f"{name} cannot be read: {error}", 0, 0) from None
    records = RecordReader(frames)

    def fetch(tensor: TensorIr) -> Array | Source:
        if mapping is None:
            return shared(records.tensor(tensor))
        records.expect_tensor(tensor)
        mapped = _MappedTensor(frames.map_payload(mapping, file.seek), tensor, name)
        return mapped.read() if recover else mapped

    reader = GraphReader(records, fetch)
    try:
        with decoding(frames):
            for record in records:
                reader.take(record)
        if frames.offset != size:
            raise FormatError(f"{size - frames.offset} bytes follow its end frame", frames.offset)
    except FormatError as error:
        if recover:
            reader.recover_outputs()
            return Graph(**reader.fields(), max_memory=limit), error
        count = len(reader.ops)
        advice = "; recover=True (on the command line, --recover) gives those" if count else ""
        message = f"{name} cannot be read at byte {error.offset}, after {count} whole ops: {printable(str(error))}"
        raise FormatError(message + advice, error.offset, count) from None
    return Graph(**reader.fields(), max_memory=limit), None
