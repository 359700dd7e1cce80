"""A connection as two streams of the file format's records, one each way. docs/remote.md has the protocol."""

import hmac

import numpy as np

from ir import FormatError, OpstreamError, TensorIr, UnsupportedOpError
from ir.codec.frames import FrameReader, FrameWriter
from ir.codec.op_types import Record
from ir.codec.records import RecordReader, RecordWriter, array_from, decoding, little_endian
from ir.dtype import Array
from runners.errors import ExecutionError, RefusedError
from runners.remote.channel import Channel

PROTOCOL = 1
HANDSHAKE_BYTES = 4096
TABLE_ENTRIES = 4096
INLINE_BYTES = 2048

ERROR_KINDS: dict[str, type[OpstreamError]] = {
    "refused": RefusedError,
    "unsupported": UnsupportedOpError,
    "execution": ExecutionError,
}


def kind_name(kind: type[OpstreamError]) -> str:
    return next((name for name, known in ERROR_KINDS.items() if issubclass(kind, known)), "execution")


def proof(purpose: bytes, secret: bytes | None, nonce: bytes) -> bytes:
    """An HMAC that proves knowledge of ``secret`` without revealing it. The nonce ties it to one connection."""
    return hmac.digest(secret, b"opstream " + purpose + nonce, "sha256") if secret else b""


def write_tensor(records: RecordWriter, array: Array, *record: object) -> None:
    """Adds a record and a tensor's bytes. A few bytes go in the record itself, since each frame takes time."""
    if array.nbytes <= INLINE_BYTES:
        records.add(*record, little_endian(array))
    else:
        records.add(*record, None)
        records.tensor(array)


def read_tensor(records: RecordReader, tensor: TensorIr, inline: bytes | None) -> Array:
    """What ``write_tensor`` wrote, given the last item of its record."""
    if inline is None:
        return records.tensor(tensor)
    if type(inline) is not bytes or len(inline) != tensor.nbytes or len(inline) > INLINE_BYTES:
        raise FormatError(f"a record does not hold the {tensor.nbytes} bytes of its tensor {tensor}")
    return array_from(np.frombuffer(bytearray(inline), np.uint8), tensor)


class Wire:
    """Sends its ``greeting`` at once, and reads the peer's preamble. Frames are limited to a small size at first."""

    def __init__(self, channel: Channel, greeting: Record) -> None:
        self.channel = channel
        self.writer = RecordWriter(FrameWriter(channel.write), table_entries=TABLE_ENTRIES)
        self.send(*greeting)
        self.reader = RecordReader(FrameReader(channel, max_records=HANDSHAKE_BYTES), table_entries=TABLE_ENTRIES)
        self.reader.frames.version = 1  # Whatever the peer says, a connection has no named sizes and no state.
        self.records = iter(self.reader)

    def send(self, *record: object) -> None:
        self.writer.add(*record)
        self.flush()

    def flush(self) -> None:
        self.writer.flush()
        self.channel.flush()

    def receive(self) -> Record:
        with decoding(self.reader.frames):
            record = next(self.records, None)
        if record is None:
            raise FormatError("the stream has ended")
        return record
