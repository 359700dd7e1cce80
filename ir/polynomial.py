"""The canonical form of a size's expression: a polynomial with integer coefficients, over atoms.

An atom is a named size, or a floor division, minimum or maximum of polynomials. Everything here is a plain tuple, so it
compares, sorts and hashes by structure. A simplification relies on the named sizes' ranges and on nothing else.
"""

import collections
import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from ir.errors import InvalidOpError

MAX_DEPTH = 16
"""How deeply divisions, minima and maxima may nest."""
MAX_NODES = 1024
"""How many terms and atoms an expression may have, at all depths together."""
MAX_VALUE = 2**63 - 1
"""The largest magnitude of a coefficient, and of an expression's value."""

_FEW = 4
"""The most operands of a minimum or maximum that are considered one by one, which bounds the work on any expression."""

Extreme: TypeAlias = Literal["min", "max"]


class Atom(NamedTuple):
    """``operands`` are polynomials, but for a named size its name, its least value and its largest."""

    kind: Literal["name", "//"] | Extreme
    operands: tuple[Any, ...]


Monomial: TypeAlias = tuple[Atom, ...]
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]
"""Terms, as factors and a coefficient, with the highest degree first."""


def of_terms(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    totals: dict[Monomial, int] = {}
    for factors, coefficient in terms:
        totals[factors] = totals.get(factors, 0) + coefficient
    return tuple(sorted((term for term in totals.items() if term[1]), key=lambda term: (-len(term[0]), term[0])))


def of_atom(atom: Atom) -> Polynomial:
    return (((atom,), 1),)


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def as_constant(a: Polynomial) -> int | None:
    return 0 if not a else None if a[0][0] else a[0][1]


def add(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    """``a + times * b``."""
    return of_terms([*a, *((factors, times * coefficient) for factors, coefficient in b)])


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    if len(a) * len(b) > MAX_NODES:
        raise _too_long()
    return of_terms((tuple(sorted(left + right)), x * y) for left, x in a for right, y in b)


@functools.lru_cache(maxsize=1 << 12)
def floor_divide(a: Polynomial, b: Polynomial) -> Polynomial:
    if not b:
        raise ZeroDivisionError("a size is divided by zero")
    content = math.gcd(*(coefficient for _, coefficient in b))
    quotient = _exact_quotient(a, tuple((factors, coefficient // content) for factors, coefficient in b))
    return _settled(Atom("//", (a, b))) if quotient is None else _divide_by_number(quotient, content)


def _exact_quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """``a / b`` by long division, if nothing remains."""
    if (unit := as_constant(b)) is not None:
        return add((), a, unit)
    quotient: Polynomial = ()
    needed, leading = collections.Counter(b[0][0]), b[0][1]
    longest = 2 * len(a) + len(b)  # A remainder that keeps growing would take long, and hardly vanish.
    for _ in range(_FEW * len(a)):
        factors, coefficient = collections.Counter(a[0][0]), a[0][1]
        if coefficient % leading or not needed <= factors or len(a) > longest:
            return None
        term = ((tuple((factors - needed).elements()), coefficient // leading),)
        quotient, a = add(quotient, term), add(a, multiply(term, b), -1)
        if not a:
            break
    return None if a else quotient


def _divide_by_number(a: Polynomial, divisor: int) -> Polynomial:
    """Whole multiples of the divisor leave the division, and a division inside it joins it."""
    whole = of_terms((factors, coefficient // divisor) for factors, coefficient in a)
    rest = add(a, whole, -divisor)
    common = math.gcd(divisor, *(coefficient for factors, coefficient in rest if factors))
    rest, divisor = of_terms((factors, coefficient // common) for factors, coefficient in rest), divisor // common
    for atom, coefficient, others in _linear_atoms(rest):
        if coefficient == 1 and (inner := _fixed_divisor(atom)):
            return add(whole, _divide_by_number(add(atom.operands[0], others, inner), divisor * inner))
    return add(whole, _settled(Atom("//", (rest, constant(divisor)))))


@functools.lru_cache(maxsize=1 << 12)
def extreme(kind: Extreme, operands: tuple[Polynomial, ...]) -> Polynomial:
    """The minimum or maximum, without the operands that can never decide it."""
    kept = sorted({flat for operand in operands for flat in _flattened(kind, operand)})
    if len(kept) <= 2 * _FEW:
        for operand in list(kept):
            margins = (add(other, operand, -1) for other in kept if other != operand)
            if any(high <= 0 if kind == "min" else low >= 0 for low, high in map(bounds, margins)):
                kept.remove(operand)
    return kept[0] if len(kept) == 1 else _settled(Atom(kind, tuple(kept)))


def _flattened(kind: Extreme, a: Polynomial) -> list[Polynomial]:
    """Polynomials whose extreme is ``a``: ``max(m, n) + 1`` is the maximum of ``m + 1`` and ``n + 1``."""
    for atom, coefficient, others in _linear_atoms(a):
        if atom.kind in ("min", "max") and (atom.kind == kind) == (coefficient > 0):
            return [add(others, operand, coefficient) for operand in atom.operands]
    return [a]


@functools.lru_cache(maxsize=1 << 12)
def cancelled(a: Polynomial) -> Polynomial:
    """Without the minima and maxima that make up for each other: ``max(n - 3, 0) + min(n, 3)`` is ``n``.

    With a ramp of ``max(x - y, 0)``, ``max(x, y)`` is ``y + ramp``, and ``min(x, y)`` is ``x - ramp``.
    """
    ramps: dict[Polynomial, tuple[int, Polynomial]] = {}  # By x - y: how many there are, and what to add if none.
    for atom, coefficient, _ in _linear_atoms(a):
        if atom.kind in ("min", "max") and len(atom.operands) == 2:
            x, y = max(atom.operands, atom.operands[::-1], key=lambda pair: add(pair[0], pair[1], -1))
            sign, linear = (1, y) if atom.kind == "max" else (-1, x)
            count, change = ramps.get(difference := add(x, y, -1), (0, ()))
            ramps[difference] = count + sign * coefficient, add(change, add(linear, of_atom(atom), -1), coefficient)
    return functools.reduce(add, (change for count, change in ramps.values() if not count), a)


def _settled(atom: Atom) -> Polynomial:
    low, high = _atom_bounds(atom)
    return constant(low) if low == high else of_atom(atom)


def _linear_atoms(a: Polynomial) -> Iterator[tuple[Atom, int, Polynomial]]:
    """Each atom that makes a term by itself, with its coefficient and the other terms."""
    for index, (factors, coefficient) in enumerate(a):
        if len(factors) == 1:
            yield factors[0], coefficient, a[:index] + a[index + 1 :]


def _fixed_divisor(atom: Atom) -> int | None:
    return as_constant(atom.operands[1]) if atom.kind == "//" else None


@functools.lru_cache(maxsize=1 << 12)
def bounds(a: Polynomial, effort: int = 3) -> tuple[int, int]:
    """Numbers that the value always lies between. ``effort`` is how many atoms to open, so that terms may cancel."""
    low = high = 0
    for factors, coefficient in a:
        least = most = coefficient
        for atom in factors:
            corners = [end * bound for end in (least, most) for bound in _atom_bounds(atom)]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    if effort and len(a) > 1 and a[1][0] and (closer := _factored_bounds(a, effort) or _opened_bounds(a, effort - 1)):
        return max(low, closer[0]), min(high, closer[1])
    return low, high


def _factored_bounds(a: Polynomial, effort: int) -> tuple[int, int] | None:
    """For terms with a common factor: ``m*n - m`` is ``m`` times ``n - 1``."""
    if not set(a[0][0]).intersection(*(factors for factors, _ in a)):
        return None
    terms = [(collections.Counter(factors), coefficient) for factors, coefficient in a]
    common = functools.reduce(operator.and_, (factors for factors, _ in terms))
    rest = of_terms((tuple((factors - common).elements()), coefficient) for factors, coefficient in terms)
    corners = [x * y for x in bounds(((tuple(common.elements()), 1),)) for y in bounds(rest, effort)]
    return min(corners), max(corners)


def _opened_bounds(a: Polynomial, effort: int) -> tuple[int, int] | None:
    """Opens the most deeply nested atom, since it may hold the others."""
    for atom, coefficient, others in sorted(_linear_atoms(a), key=lambda found: -_depth(found[0])):
        if atom.kind in ("min", "max") and len(atom.operands) <= _FEW:
            lows, highs = zip(*(bounds(add(others, one, coefficient), effort) for one in atom.operands), strict=True)
            pick = max if (atom.kind == "max") == (coefficient > 0) else min
            return pick(lows), pick(highs)
        if divisor := _fixed_divisor(atom):  # Times the divisor, the atom is its dividend less a remainder.
            low, high = bounds(add(add((), others, divisor), atom.operands[0], coefficient), effort)
            slack = -coefficient * (divisor - 1)
            return -(-(low + min(slack, 0)) // divisor), (high + max(slack, 0)) // divisor
    return None


@functools.lru_cache(maxsize=1 << 12)
def _depth(atom: Atom) -> int:
    operands = () if atom.kind == "name" else atom.operands
    return 1 + max((_depth(inner) for operand in operands for factors, _ in operand for inner in factors), default=0)


@functools.lru_cache(maxsize=1 << 12)
def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if atom.kind == "name":
        return atom.operands[1], atom.operands[2]
    lows, highs = zip(*map(bounds, atom.operands), strict=True)
    if atom.kind != "//":
        pick = min if atom.kind == "min" else max
        return pick(lows), pick(highs)
    divisors = [end for end in (lows[1], -1, 1, highs[1]) if end and lows[1] <= end <= highs[1]] or [1]
    corners = [end // divisor for end in (lows[0], highs[0]) for divisor in divisors]
    return min(corners), max(corners)


def named_atoms(a: Polynomial) -> Iterator[Atom]:
    for factors, _ in a:
        for atom in factors:
            if atom.kind == "name":
                yield atom
            else:
                for operand in atom.operands:
                    yield from named_atoms(operand)


def check_limits(a: Polynomial, depth: int = 0) -> int:
    """Raises if an expression is past a limit, and otherwise returns its count of nodes."""
    if depth > MAX_DEPTH:
        raise InvalidOpError(f"a size's expression is nested more than {MAX_DEPTH} deep")
    count = 0
    for factors, coefficient in a:
        check_value(coefficient)
        count += 1 + len(factors)
        count += sum(1 + check_limits(one, depth + 1) for kind, many in factors if kind != "name" for one in many)
        if count > MAX_NODES:
            raise _too_long()
    return count


def check_value(value: int) -> int:
    if abs(value) > MAX_VALUE:
        raise InvalidOpError("a size's expression has a value that does not fit 64 bits")
    return value


def _too_long() -> InvalidOpError:
    return InvalidOpError(f"a size's expression has more than {MAX_NODES} parts")


def text(a: Polynomial) -> str:
    """The expression as Python, with the terms that are added before those that are subtracted."""
    parts: list[str] = []
    for factors, coefficient in sorted(a, key=lambda term: term[1] < 0):
        is_alone = len(factors) == 1 and (coefficient == 1 or (coefficient == -1 and bool(parts)))
        words = [_atom_text(atom) if is_alone or atom.kind != "//" else f"({_atom_text(atom)})" for atom in factors]
        product = "*".join([str(abs(coefficient))] * (abs(coefficient) != 1 or not factors) + words)
        parts.append(("-" if coefficient < 0 else "") + product)
    return " + ".join(parts).replace("+ -", "- ") or "0"


def _atom_text(atom: Atom) -> str:
    if atom.kind == "name":
        return str(atom.operands[0])
    words = list(map(text, atom.operands))
    if atom.kind == "//":
        return "//".join(word if word.isidentifier() or word.isdigit() else f"({word})" for word in words)
    return f"{atom.kind}({', '.join(words)})"
