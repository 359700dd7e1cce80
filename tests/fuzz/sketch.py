"""What the fuzzer mutates: a stream's frames with no lengths, padding or checksums, which are put in afterwards.

A sketch is a byte of flags, and then frames with a separator between them. A frame is its kind in a byte, and its
payload.
"""

import enum

from ir.codec.frames import FrameWriter

SEPARATOR = b"\xc1||\xc1"  # msgpack never uses 0xc1.


class Flag(enum.IntFlag):
    RECOVER = 1
    MAP = 2
    CUT = 4  # The stream ends early.
    FLIP = 8  # One bit is flipped after the checksums are made.
    FORMAT_2 = 16


def joined(flags, frames):
    return bytes([flags]) + SEPARATOR.join(bytes([kind]) + payload for kind, payload in frames)


def parted(sketch):
    """The flags, and each frame's kind and payload."""
    return (sketch or b"\0")[0], [(part[0], part[1:]) for part in sketch[1:].split(SEPARATOR) if part]


def stream_of(sketch):
    flags, frames = parted(sketch)
    stream = bytearray()
    writer = FrameWriter(stream.extend, 2 if flags & Flag.FORMAT_2 else 1)
    for kind, payload in frames:
        writer.frame(kind, payload)
    place = int.from_bytes(stream[-12:-8], "little")  # Part of a checksum, so any change to the lengths moves it.
    if flags & Flag.FLIP:
        stream[place // 8 % len(stream)] ^= 1 << place % 8
    return bytes(stream[: place % len(stream)] if flags & Flag.CUT else stream)


class Sketcher:
    """Takes the place of a ``FrameWriter``, so that the real writers make the seeds."""

    def __init__(self):
        self.frames = []

    def frame(self, kind, payload=b""):
        self.frames.append((kind, bytes(payload)))
