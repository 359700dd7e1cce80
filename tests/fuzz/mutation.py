"""Changes a value in a sketch's records, and mends what follows from it.

Changed bytes alone seldom get far: a new size or option is refused unless the op's outputs and the tensor's data change
with it.
"""

import contextlib
import math
import types

import msgpack

from ir import Dim, DType
from ir.codec.frames import Kind
from ir.codec.op_types import op_type, tensor_from
from ir.codec.sizes import SizeReader, packed
from ir.schema import WRITES, Role
from tests.fuzz import sizes
from tests.fuzz.sketch import Flag, joined, parted

SIZES = [
    0,
    1,
    2,
    3,
    -1,
    -2,
    7,
    33,
    255,
    1000,
    4097,
    1 << 16,
    1 << 20,
    1 << 24,
    1 << 31,
    1 << 40,
    1 << 59,
    (1 << 64) - 1,
]
FLOATS = [0.0, -0.0, 0.5, -1.0, 1e-300, 1e9, 1e300, math.inf, math.nan]
WORDS = [*map(str, DType), *map(str, Role), "leaf", "none", "tuple", "dict", "namedtuple", "", "\x1b[2J\n", "\ud800"]
ODDITIES = [None, True, False, b"", b"\x01" * 4, [], [[]], [1] * 33, {}, {"a": 1}, msgpack.ExtType(1, b"")]
MAX_DATA = 1 << 14


def mutated(sketch, random):
    flags, frames = parted(sketch)
    frames = [[kind, _unpacked(payload) if kind == Kind.RECORDS else payload] for kind, payload in frames]
    records = [payload for _, payload in frames if isinstance(payload, list)]
    places = list(_places(records))
    # Most values only say what the rest mean, so half of the changes go to what ops and tensors are made of.
    core = list(_places([record for frame in records for record in frame if _is_core(record)])) or places
    named = [(holder, key) for holder, key in places if isinstance(holder[key], msgpack.ExtType)]
    is_resized = named and random.random() < 0.6
    if is_resized:
        _change_size(named, core, random)
    for _ in range(random.choice([0, 0, 0, 1] if is_resized else [1, 1, 2, 3]) if places else 0):
        holder, key = random.choice(random.choice([places, core]))
        with contextlib.suppress(LookupError):  # An earlier change has taken the place away.
            _change(holder, key, random, places)
    if random.random() < 0.3:
        _stretch(core, random)
    if random.random() < 0.8:
        with contextlib.suppress(Exception):  # What cannot be mended is a good input too.
            _mend(frames)
    if random.random() < 0.1:
        flags = random.choice([0, 1, 2, 3, random.randrange(16)]) | flags & Flag.FORMAT_2 * (random.random() < 0.8)
    return joined(flags, [(kind, _packed(payload)) for kind, payload in frames])


def _unpacked(payload):
    try:
        records = msgpack.unpackb(payload, unicode_errors="surrogatepass")
    except ValueError:
        return payload
    return records if isinstance(records, list) else payload


def _packed(payload):
    return msgpack.packb(payload, unicode_errors="surrogatepass") if isinstance(payload, list) else payload


def _copy(value, **options):
    return msgpack.unpackb(_packed([value]), unicode_errors="surrogatepass", **options)[0]


def _read(value):
    """As the reader of a file sees it."""
    return _copy(value, use_list=False, ext_hook=SizeReader(types.SimpleNamespace(version=2)))


def _is_core(record):
    return isinstance(record, list) and record and (type(record[0]) is int or record[0] in ("input", "upload"))


def _places(holders):
    holders = list(holders)
    while holders:
        holder = holders.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], list | dict):
                holders.append(holder[key])


def _change(holder, key, random, places):
    old, roll = holder[key], random.random()
    if roll < 0.05:
        del holder[key]
    elif roll < 0.1 and isinstance(holder, list):
        holder.insert(random.randrange(len(holder)), _copy(old))
    elif roll < 0.15:
        other, name = random.choice(places)
        holder[key] = _copy(other[name])
    elif roll < 0.25:
        holder[key] = _copy(random.choice(random.choice([SIZES, FLOATS, WORDS, ODDITIES])))
    else:
        holder[key] = _alike(old, random.choice(SIZES), random)


def _change_size(named, core, random):
    """Changes a named size wherever it stands, or else puts an expression in place of one size or option."""
    others = [holder[key] for holder, key in named]
    new = sizes.changed(old := random.choice(others), others, random)
    if random.random() < 0.4:
        chosen = [(holder, key) for holder, key in named if holder[key] == old]
    else:
        chosen = [random.choice(random.choice([named, [one for one in core if type(one[0][one[1]]) is int] or named]))]
    for holder, key in chosen:
        holder[key] = new


def _stretch(places, random):
    """Changes one or two sizes in every shape that has them, so that operands still fit together."""
    shapes = []
    for holder, _ in places:
        match holder:
            case [int(), str(), list(shape)] if all(type(size) is int for size in shape):
                shapes.append(shape)
    found = sorted({size for shape in shapes for size in shape})
    changes = dict(zip(random.sample(found, len(found)), [random.choice(SIZES), random.choice([0, 1])], strict=False))
    for shape in shapes:
        shape[:] = [changes.get(size, size) for size in shape]


def _alike(value, size, random):
    match value:
        case bool():
            return not value
        case int() | None:
            return size
        case float():
            return random.choice(FLOATS)
        case str():
            return random.choice(WORDS)
        case bytes():
            return random.randbytes(len(value))
        case list():
            return [_alike(item, size, random) for item in value]
    return value


class _AnyOutput(tuple):
    """A claim that agrees with whatever an op's rule gives."""

    def __eq__(self, other):
        return True


def _mend(frames):
    """Gives each op the outputs that its rule infers, and each tensor as many bytes as it has."""
    types, tensors, announced, made = [], {}, None, []
    for frame in frames:
        if frame[0] == Kind.TENSOR:
            frame[1] = _resized(frame[1], announced)
        for record in frame[1] if isinstance(frame[1], list) else ():
            match record:
                case ["type", name, fields]:
                    fields = [(field, Role(role)) for field, role in fields]
                    types.append((op_type(name, fields), [role for _, role in fields]))
                case ["input" | "constant", _, tensor] | ["upload", tensor, _]:
                    announced = tensors[tensor[0]] = tensor_from(_read(tensor))
                    if record[0] == "upload" and record[2] is not None:
                        record[2] = _resized(record[2], announced)
                case [int(index), _, *values]:
                    made = _mend_op(*types[index], values, tensors)
                    tensors |= {tensor.id: tensor for tensor in made}
                case ["run", _, _, claims]:
                    _restate(claims, made)


def _mend_op(kind, roles, values, tensors):
    given, claims = [], []
    for role, value in zip(roles, values, strict=True):
        if role not in WRITES or value is None:
            given.append(_read(value))
        else:
            claims += value if role is Role.OUTPUTS else [value]
            given.append(list(map(_AnyOutput, value)) if role is Role.OUTPUTS else _AnyOutput(value))
    outputs = kind.build(given, tensors).outputs
    _restate(claims, outputs)
    return outputs


def _restate(claims, tensors):
    for claim, tensor in zip(claims, tensors, strict=True):
        claim[1:] = str(tensor.dtype), [packed(size) if type(size) is Dim else size for size in tensor.shape]


def _resized(data, tensor):
    size = tensor.nbytes
    return data if size > MAX_DATA else ((data or b"\1") * (size // max(len(data), 1) + 1))[:size]
