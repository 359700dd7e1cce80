"""Changes a size's expression, which a stream holds as a msgpack extension, often up to a limit or past it."""

import msgpack

from ir import polynomial
from ir.dim import MAX_NAME, MAX_SIZE

ENDS = [0, 1, 2, 3, 7, 64, 1 << 20, 1 << 31, MAX_SIZE, MAX_SIZE + 1, -1]
COEFFICIENTS = [0, 1, -1, 2, -3, 1 << 20, 1 << 40, polynomial.MAX_VALUE, polynomial.MAX_VALUE + 1, -(1 << 63), 0.5]
NAMES = ["batch", "n2", "n3", "other", "", "a b", "\x1b[2J", "n" * MAX_NAME, "n" * (MAX_NAME + 1)]


def terms_of(size):
    """The terms of a number or of an extension."""
    return msgpack.unpackb(size.data) if isinstance(size, msgpack.ExtType) else _number(size)


def changed(size, others, random):
    """Another expression, made of ``size`` and of the ``others`` in its stream."""
    try:
        terms, other = terms_of(size), terms_of(random.choice([size, *others]))
        change = random.choice([_nested, _nested, _scaled, _long, _product, _renamed, _sum])
        return msgpack.ExtType(1, msgpack.packb(change(terms, other, random)))
    except (TypeError, ValueError):  # A change to its bytes has left no expression.
        return size


def _number(value):
    return [[[], value]]


def _atom(kind, *operands):
    return [[[[kind, list(operands)]], 1]]


def _nested(terms, other, random):
    """Mixes divisions, minima and maxima, since a chain of one kind simplifies to a single one."""
    for level in range(random.choice([1, 1, 2, 4, polynomial.MAX_DEPTH - 1, polynomial.MAX_DEPTH, 17, 100])):
        kind = random.choice(["min", "max"]) if level % 2 else "//"
        terms = _atom(kind, [*terms, *_number(random.randrange(3))], random.choice([other, _number(level + 2)]))
    return terms


def _scaled(terms, other, random):
    return [[factors, random.choice(COEFFICIENTS)] for factors, _ in terms]


def _sum(terms, other, random):
    return [*terms, *([factors, random.choice([1, -1]) * times] for factors, times in other), *_number(1)]


def _long(terms, other, random):
    """Divisions that differ, as the terms of a sum or the operands of a maximum."""
    parts = [_atom("//", terms, _number(divisor + 2)) for divisor in range(random.choice([2, 5, 30, 100, 200]))]
    return random.choice([[term for part in parts for term in part], _atom("max", *parts)])


def _product(terms, other, random):
    """Powers, of which few bytes ask for huge values, or sums that multiply out to very many terms."""
    factor = random.choice([terms[0][0], [["max", [[*terms, *other, *_number(1)]] * 2]]]) if terms else []
    return [[factor * random.choice([2, 3, 8, 60, 1000]), 1]]


def _renamed(terms, other, random):
    return _atom("name", random.choice(NAMES), random.choice(ENDS[:4] + ENDS), random.choice(ENDS))
