"""A size's expression in a stream: a msgpack extension that holds its terms."""

import math
from typing import Any

import msgpack

from ir import polynomial
from ir.codec.frames import FrameReader
from ir.dim import MAX_NAME, OPERATIONS, Dim, terms_of
from ir.errors import FormatError

_CODE = 1
_MAX_BYTES = polynomial.MAX_NODES * (4 * MAX_NAME + 32)


def packed(size: Dim) -> msgpack.ExtType:
    return msgpack.ExtType(_CODE, msgpack.packb(terms_of(size)))


def unpacked(data: bytes) -> int:
    terms = msgpack.unpackb(data, use_list=False, max_array_len=polynomial.MAX_NODES, max_map_len=0)
    polynomial.check_limits(terms)
    return _size(terms)


class SizeReader:
    """The hook that msgpack calls for an extension. ``seen`` holds all the sizes that it has read, by their bytes."""

    def __init__(self, frames: FrameReader) -> None:
        self._frames = frames
        self.seen: dict[bytes, int] = {}

    def __call__(self, code: int, data: bytes) -> int:
        if code != _CODE or self._frames.version < 2 or len(data) > _MAX_BYTES:
            raise FormatError("a record holds a named size or another extension that is not allowed here")
        if data not in self.seen:
            self.seen[data] = unpacked(data)
        return self.seen[data]


def _size(terms: Any) -> int:
    """Computes the expression again, since a stream's form need not be the canonical one."""
    if any(type(coefficient) is not int for _, coefficient in terms):
        raise FormatError("a size's expression has a coefficient that is not a whole number")
    total: int = sum(math.prod(map(_atom, factors), start=coefficient) for factors, coefficient in terms)
    return total if type(total) is Dim else polynomial.check_value(total)


def _atom(record: Any) -> int:
    match record:
        case ("name", (str(name), int(low), int(high))):
            return Dim(name, low, high)
        case (str(kind), tuple(operands)) if kind in OPERATIONS and len(operands) > 1:
            return OPERATIONS[kind](*map(_size, operands))
    raise FormatError(f"a size's expression holds {record!r:.80}, which is unknown")
