"""A connection as two streams of the file format's records, one each way. docs/remote.md has the protocol."""

import hmac

from ir import FormatError, OpstreamError, UnsupportedOpError
from ir.codec.frames import FrameReader, FrameWriter
from ir.codec.records import Record, RecordReader, RecordWriter, decoding
from runners.errors import ExecutionError, RefusedError
from runners.remote.channel import Channel

PROTOCOL = 1
HANDSHAKE_BYTES = 4096
TABLE_ENTRIES = 4096

ERROR_KINDS: dict[str, type[OpstreamError]] = {
    "refused": RefusedError,
    "unsupported": UnsupportedOpError,
    "execution": ExecutionError,
}


def kind_name(kind: type[OpstreamError]) -> str:
    return next((name for name, known in ERROR_KINDS.items() if issubclass(kind, known)), "execution")


def proof(purpose: bytes, secret: bytes | None, nonce: bytes) -> bytes:
    """Shows that one knows ``secret``, without giving it away, and for this connection alone."""
    return hmac.digest(secret, b"opstream " + purpose + nonce, "sha256") if secret else b""


class Wire:
    """Sends its ``greeting`` at once, and takes the other side's preamble. Frames are held to a small size at first."""

    def __init__(self, channel: Channel, greeting: Record) -> None:
        self.channel = channel
        self.writer = RecordWriter(FrameWriter(channel.write), table_entries=TABLE_ENTRIES)
        self.send(*greeting)
        self.reader = RecordReader(FrameReader(channel, max_records=HANDSHAKE_BYTES), table_entries=TABLE_ENTRIES)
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
