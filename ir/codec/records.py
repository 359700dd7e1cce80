"""The middle layer of a stream: msgpack records, tensors' bytes, and the tables that keep op records short."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgpack
import numpy as np

from ir.codec.frames import MAX_RECORDS_BYTES, FrameReader, FrameWriter, Kind
from ir.codec.op_types import OpType, Record, UnknownOpType, op_type, tensor_record
from ir.codec.sizes import SizeReader, packed
from ir.dim import Condition, Dim
from ir.dtype import Array, DType
from ir.errors import FormatError, InvalidOpError
from ir.op import OpIr, schema_of, stamp, variant_of
from ir.origin import Origin
from ir.schema import Role
from ir.tensor import Scalar, TensorIr

_FRAME_BYTES = 1 << 16
_TINY_FRAME = 512
_MAX_ORIGIN = 1024
_STEP = re.compile(r"(.*)/<step ([1-9][0-9]{0,17})>", re.DOTALL)
_MAX_ITEMS = 1 << 20
MAX_TABLE_ENTRIES = 1 << 16


def array_from(data: Array, tensor: TensorIr) -> Array:
    """A tensor frame's bytes as an array."""
    if tensor.dtype is DType.BOOL and data.size and data.max() > 1:
        raise FormatError("a tensor of bools holds a byte other than 0 and 1")
    array = data.view(tensor.dtype.numpy).reshape(tensor.shape)
    return array if np.little_endian else array.byteswap()


class decoding:
    """Turns any exception that a malformed record causes into a ``FormatError`` with the frame's offset."""

    def __init__(self, frames: FrameReader) -> None:
        self._frames = frames

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, FormatError):
            raise self._frames.error(str(error)) from None
        if isinstance(error, InvalidOpError):
            raise self._frames.error(f"it breaks a rule: {error}") from None
        if isinstance(error, ArithmeticError | AttributeError | LookupError | RecursionError | TypeError | ValueError):
            raise self._frames.error(f"a record is malformed ({type(error).__name__}: {error!s:.200})") from None


def little_endian(array: Array) -> memoryview:
    """A tensor's bytes as they are stored, without a copy if they already have that layout."""
    array = np.ascontiguousarray(array if np.little_endian else array.byteswap())
    return array.reshape(-1).view(np.uint8).data


def _encode(value: object) -> object:
    if isinstance(value, Scalar):
        return _encode(value.value) if type(value.value) is Dim else value.value
    if isinstance(value, Dim):
        return packed(value)
    raise InvalidOpError(f"{value!r} cannot be stored in a stream: use numbers, strings, None and tuples of them")


class RecordWriter:
    """Packs records into frames."""

    def __init__(self, frames: FrameWriter, *, origins: bool = True, table_entries: int = MAX_TABLE_ENTRIES) -> None:
        self.frames, self._table_entries = frames, table_entries
        self._keeps_origins = origins
        self._packer = msgpack.Packer(autoreset=False, default=_encode, unicode_errors="surrogatepass")
        self._headers = msgpack.Packer()
        self._count = 0
        self._types: dict[type[OpIr], int] = {}
        self._origins: dict[tuple[Origin, bool, int], int] = {}
        self._step = 0  # The origins of earlier steps do not come back, so each step starts the table again.

    def add(self, *record: object) -> None:
        self._packer.pack(record)
        self._count += 1
        if self._count % 64 == 0 and len(self._packer.getbuffer()) >= _FRAME_BYTES:
            self.flush()

    def op(self, op: OpIr, number: Callable[[int], int] = int, origin: Origin | None = None) -> None:
        """Adds ``op``, with each handle's id mapped by ``number``, and with ``origin`` if that is given."""
        schema = schema_of(type(op))
        if type(op) not in self._types:
            self._types[type(op)] = len(self._types)
            self.add("type", op.name, [(field.name, field.role) for field in schema.fields])
        origin = (origin or op.origin) if self._keeps_origins else _variant_origin(op)
        record: list[object] = [self._types[type(op)], self._origin(origin)]
        for field, value in zip(schema.fields, schema.values(op), strict=True):
            if type(value) is TensorIr:
                value = number(value.id) if field.role == "input" else (number(value.id), value.dtype, value.shape)
            elif field.role == "inputs":
                value = [number(tensor.id) for tensor in value]
            elif field.role == "outputs":
                value = [tensor_record(tensor, number(tensor.id)) for tensor in value]
            elif field.role == "input" and value is not None:
                value = (value,)
            record.append(value)
        self.add(*record)

    def condition(self, condition: Condition) -> None:
        comparison = condition.left, condition.relation, condition.right
        origin = condition.origin if self._keeps_origins else None
        self.add("condition", comparison, condition.subject[:_MAX_ORIGIN], self._origin(origin))

    def tensor(self, array: Array) -> None:
        """Adds the bytes of the tensor that the last record announced."""
        self.flush()
        self.frames.frame(Kind.TENSOR, little_endian(array))

    def flush(self) -> None:
        if not self._count:
            return
        payload = self._headers.pack_array_header(self._count) + self._packer.bytes()
        self._packer.reset()
        self._count = 0
        if len(payload) > MAX_RECORDS_BYTES:
            raise FormatError(f"a record of {len(payload)} bytes is past the limit of {MAX_RECORDS_BYTES}")
        self.frames.frame(Kind.RECORDS, payload)

    def end(self) -> None:
        self.flush()
        self.frames.frame(Kind.END)

    def _origin(self, origin: Origin | None) -> int | None:
        if origin is None:
            return None
        index = self._origins.get(key := (origin, origin.backward, origin.step))
        if index is None:
            if len(self._origins) == self._table_entries or origin.step > self._step:
                self._origins, self._step = {}, origin.step
            index = self._origins[key] = len(self._origins)
            self.add("origin", index, origin.file[:_MAX_ORIGIN], origin.line, _marked_scope(origin))
        return index


def _variant_origin(op: OpIr) -> Origin | None:
    """The part of an origin that cannot be left out, since it chooses the op's gradient."""
    return Origin("", 0, f"<{variant}>") if (variant := variant_of(op)) else None


def _marked_scope(origin: Origin) -> str:
    """Marks are written as the last steps of the scope, where a reader that does not know them still shows them."""
    step = f"/<step {origin.step}>" if origin.step else ""
    return origin.scope[:_MAX_ORIGIN] + "/<backward>" * origin.backward + step


def _origin_from(file: str, line: int, marked: str) -> Origin:
    scope, step = (found[1], int(found[2])) if (found := _STEP.fullmatch(marked)) else (marked, 0)
    unmarked = scope.removesuffix("/<backward>")
    return Origin(file[:_MAX_ORIGIN], line, unmarked[:_MAX_ORIGIN], unmarked != scope, step)


def _unpacked(payload: memoryview, sizes: SizeReader) -> Iterable[Record]:
    """The records of a frame.

    msgpack allocates for the length that an array claims, so a frame is first walked to see that it holds all that it
    claims, unless it is too short to claim much.
    """
    if len(payload) <= _TINY_FRAME:
        records: Iterable[Record] = msgpack.unpackb(
            payload, use_list=False, unicode_errors="surrogatepass", ext_hook=sizes
        )
        return records
    unpacker = msgpack.Unpacker(
        use_list=False,
        unicode_errors="surrogatepass",
        ext_hook=sizes,
        max_buffer_size=len(payload),
        max_array_len=_MAX_ITEMS,
        max_map_len=_MAX_ITEMS,
    )
    unpacker.feed(payload)
    try:
        unpacker.skip()
    except msgpack.OutOfData:
        raise FormatError("a record is malformed: it claims more than its frame holds") from None
    if unpacker.tell() != len(payload):
        raise FormatError("a frame is malformed: bytes follow its records")
    unpacker.feed(payload)
    return itertools.islice(unpacker, unpacker.read_array_header())


class RecordReader:
    """Iterates over a stream's records. Use it inside ``decoding``."""

    def __init__(self, frames: FrameReader, table_entries: int = MAX_TABLE_ENTRIES) -> None:
        self.frames, self._table_entries = frames, table_entries
        self._types: list[OpType | UnknownOpType] = []
        self.origins: dict[int | None, Origin | None] = {None: None}
        self.sizes = SizeReader(frames)

    def __iter__(self) -> Iterator[Record]:
        """The records up to the end frame, except the entries of the type and origin tables."""
        while True:
            kind, _ = self.frames.header()
            if kind is Kind.TENSOR:
                raise FormatError("a tensor's bytes come without a record that announces them")
            payload = self.frames.records()
            if kind is Kind.END:
                return
            for record in _unpacked(payload, self.sizes):
                if record[0] not in ("type", "origin") or not self._add_table_entry(record):
                    yield record

    def op(self, record: Record, tensors: Mapping[int, TensorIr]) -> OpIr:
        """The op that ``record`` describes, rebuilt by its ``create`` from the ``tensors`` defined so far."""
        op = self._types[record[0]].build(record[2:], tensors)
        stamp(op, self.origins[record[1]])
        return op

    def expect_tensor(self, tensor: TensorIr) -> None:
        """Reads the header of the frame that must come next, with the bytes of ``tensor``."""
        kind, length = self.frames.header()
        if kind is not Kind.TENSOR or Dim in map(type, tensor.shape) or length != tensor.nbytes:
            raise FormatError(f"a tensor {tensor} needs a frame of {tensor.nbytes} bytes, but the next has {length}")

    def tensor(self, tensor: TensorIr) -> Array:
        self.expect_tensor(tensor)
        return array_from(self.frames.payload(), tensor)

    def _add_table_entry(self, record: Record) -> bool:
        match record:
            case ("type", str(name), tuple(fields)) if len(self._types) < self._table_entries:
                self._types.append(op_type(name, [(field, Role(role)) for field, role in fields]))
            case ("origin", int(index), str(file), int(line), str(scope)) if 0 <= index < self._table_entries:
                self.origins[index] = _origin_from(file, line, scope)
            case _:
                return False
        return True
