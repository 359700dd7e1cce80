"""The bottom layer of a stream: a preamble, then checksummed frames. docs/format.md has the layout."""

import enum
import struct
from collections.abc import Callable
from typing import Any, Protocol

import attrs
import numpy as np
import xxhash

from ir.dtype import Array
from ir.errors import FormatError

MAGIC = b"\x89OPSTRM\n"
VERSION = 2
"""The newest format. A stream has the oldest version that can say what it holds."""
ALIGNMENT = 64
MAX_RECORDS_BYTES = 16 << 20

_PREAMBLE = struct.Struct("<8sI")
_HEADER = struct.Struct("<IQI")
_CHECKED = struct.Struct("<IQQ")
_TRAILER = struct.Struct("<Q")
END_BYTES = _HEADER.size + _TRAILER.size
_MISMATCH = "a frame's checksum does not match its contents"
_SMALL = 1 << 15
_CHUNK = 1 << 20  # Large payloads are hashed in chunks, while each is still in the CPU cache.


class Kind(enum.IntEnum):
    RECORDS = 1
    TENSOR = 2
    END = 3


_KINDS = {int(kind): kind for kind in Kind}
_TENSOR = int(Kind.TENSOR)


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...
    def readinto(self, buffer: Any, /) -> int | None: ...


def _header_check(kind: int, length: int, offset: int) -> int:
    """Covers the frame's offset too, so that frames cannot be dropped or swapped unnoticed."""
    return xxhash.xxh32_intdigest(_CHECKED.pack(kind, length, offset))


def _padding(offset: int) -> bytes:
    return bytes(-(offset + _HEADER.size) % ALIGNMENT)


def end_frame(offset: int) -> bytes:
    """The frame that ends a stream of that many bytes."""
    header = _HEADER.pack(Kind.END, 0, _header_check(Kind.END, 0, offset))
    return header + _TRAILER.pack(xxhash.xxh3_64_intdigest(b"", offset))


class FrameWriter:
    """Starts a stream and adds frames to it. ``write`` must write all the bytes that it is given."""

    def __init__(self, write: Callable[[Any], object], version: int = 1) -> None:
        self._write = write
        self.offset = _PREAMBLE.size
        write(_PREAMBLE.pack(MAGIC, version))

    def frame(self, kind: Kind, payload: bytes | memoryview = b"") -> None:
        length, start = len(payload), self.offset
        head = _HEADER.pack(kind, length, _header_check(kind, length, start))
        if kind == _TENSOR:
            head += _padding(start)
        if length <= _SMALL:
            self._write(b"".join((head, payload, _TRAILER.pack(xxhash.xxh3_64_intdigest(payload, start)))))
        else:
            checksum, view = xxhash.xxh3_64(seed=start), memoryview(payload)
            self._write(head)
            for position in range(0, length, _CHUNK):
                checksum.update(view[position : position + _CHUNK])
                self._write(view[position : position + _CHUNK])
            self._write(_TRAILER.pack(checksum.intdigest()))
        self.offset += len(head) + length + _TRAILER.size


@attrs.define
class MappedPayload:
    """A memory-mapped payload, whose checksum is verified on first use."""

    data: memoryview
    offset: int
    checksum: int | None

    def checked(self) -> Array:
        if self.checksum is not None and xxhash.xxh3_64_intdigest(self.data, self.offset) != self.checksum:
            raise FormatError(_MISMATCH, self.offset)
        self.checksum = None
        return np.frombuffer(self.data, np.uint8)


class FrameReader:
    """Reads a stream's frames: ``header`` first, then the payload, once the caller has checked its length.

    Args:
        size: The length of the whole stream where that is known, so that a frame cannot claim more.
        max_records: The size limit for a frame of records, in bytes.
    """

    def __init__(self, source: Readable, size: int | None = None, max_records: int = MAX_RECORDS_BYTES) -> None:
        self._source, self._size, self.max_records = source, size, max_records
        self._length = 0
        self.offset = 0
        self.frame_offset = 0
        magic, version = _PREAMBLE.unpack(self._take(_PREAMBLE.size))
        if magic != MAGIC:
            raise self.error("it does not begin as an opstream stream does")
        if not 1 <= version <= VERSION:
            advice = "; upgrade opstream" if version else ""
            raise self.error(f"it has format version {version}, but this opstream reads version 1 to {VERSION}{advice}")
        self.version: int = version

    def error(self, problem: str) -> FormatError:
        return FormatError(problem, self.frame_offset)

    def header(self) -> tuple[Kind, int]:
        """The next frame's kind and the length of its payload."""
        start = self.frame_offset = self.offset
        kind, length, check = _HEADER.unpack(self._take(_HEADER.size))
        if check != _header_check(kind, length, start):
            raise self.error("a frame's header is damaged")
        if kind not in _KINDS:
            raise self.error(f"a frame is of the unknown kind {kind}")
        if kind == _TENSOR and (padding := _padding(start)) and self._take(len(padding)) != padding:
            raise self.error("a frame's padding is damaged")
        if self._size is not None and length + _TRAILER.size > self._size - self.offset:
            raise self.error(f"it is cut off: a frame claims {length} bytes, but {self._size - self.offset} are left")
        if kind != _TENSOR and length > self.max_records:
            raise self.error(f"a frame of records claims {length} bytes, past the limit of {self.max_records}")
        self._length = length
        return _KINDS[kind], length

    def records(self) -> memoryview:
        """The payload of a frame that is not a tensor's, checked."""
        data = self._take(self._length + _TRAILER.size)
        payload = memoryview(data)[: self._length]
        if _TRAILER.unpack_from(data, self._length)[0] != xxhash.xxh3_64_intdigest(payload, self.frame_offset):
            raise self.error(_MISMATCH)
        return payload

    def payload(self) -> Array:
        """The payload of a tensor's frame, checked, in a new array of bytes."""
        data = np.empty(self._length, np.uint8)
        checksum, view = xxhash.xxh3_64(seed=self.frame_offset), data.data
        for position in range(0, self._length, _CHUNK):
            self._fill(view[position : position + _CHUNK])
            checksum.update(view[position : position + _CHUNK])
        if _TRAILER.unpack(self._take(_TRAILER.size))[0] != checksum.intdigest():
            raise self.error(_MISMATCH)
        return data

    def discard(self) -> None:
        """Reads past the frame's payload without keeping it."""
        view, end = memoryview(bytearray(_CHUNK)), self.offset + self._length + _TRAILER.size
        while self.offset < end:
            self._fill(view[: end - self.offset])

    def map_payload(self, mapping: memoryview, seek: Callable[[int], object]) -> MappedPayload:
        """The frame's payload as a part of ``mapping``, which is the whole stream, without reading it."""
        data = mapping[self.offset : self.offset + self._length]
        self.offset += self._length
        seek(self.offset)
        return MappedPayload(data, self.frame_offset, *_TRAILER.unpack(self._take(_TRAILER.size)))

    def _take(self, count: int) -> bytes:
        data = self._source.read(count)
        self.offset += len(data)
        if len(data) < count:
            rest = bytearray(count - len(data))
            self._fill(memoryview(rest))
            data += rest
        return data

    def _fill(self, view: memoryview) -> None:
        while view:
            count = self._source.readinto(view)
            if not count:
                raise self.error("it is cut off before its end frame")
            self.offset += count
            view = view[count:]
