"""Named sizes: integers that are not known until a graph is replayed, and what can be said of them before that."""

import contextlib
import functools
import math
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
import numpy as np

from ir import polynomial
from ir.errors import CaptureError, InvalidOpError
from ir.origin import Origin
from ir.polynomial import Atom, Extreme, Polynomial

MAX_SIZE = 2**59
"""The most elements that a tensor may have, so that its size in bytes fits 63 bits."""
MAX_NAME = 128

RELATIONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
RELATIONS |= {">": operator.gt, ">=": operator.ge}

_KEYED_BY_EXPRESSION = {"ir", "router", "runners", *sys.stdlib_module_names}  # Packages that may hash a Dim.


class UndecidedError(CaptureError):
    """Python needed the value of a named size, or of a comparison that its range does not decide."""

    def __init__(self, message: str, dims: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.dims = list(dims)  # The names of those sizes.


class _Recording(threading.local):
    find_origin: Callable[[], Origin | None] | None = None


_recording = _Recording()


@contextlib.contextmanager
def recording(find_origin: Callable[[], Origin | None] | None = lambda: None) -> Iterator[None]:
    """Inside, ops are being chosen for all sizes, so ``==`` raises where the answer depends on them.

    Elsewhere, or given None, sizes are only data, and ``==`` says whether two are the same expression.
    """
    outer, _recording.find_origin = _recording.find_origin, find_origin
    try:
        yield
    finally:
        _recording.find_origin = outer


def _undecided(subject: str, value: object, advice: str) -> UndecidedError:
    origin = _recording.find_origin and _recording.find_origin()
    place = f", at {origin.place}," if origin and origin.place else ""
    sizes = " and ".join(map(described, (dims := dims_in(value)).values()))
    return UndecidedError(f"{subject}{place} depends on the named size {sizes}, which has no value yet; {advice}", dims)


@attrs.frozen(repr=False, auto_detect=True, unsafe_hash=True)
class Condition:
    """A comparison of sizes that their ranges do not decide. A graph may hold one, to be checked at each replay.

    Attributes:
        subject: What needs it to hold, such as an op's name.
    """

    left: int
    relation: str
    right: int
    subject: str = attrs.field(default="", eq=False)
    origin: Origin | None = attrs.field(default=None, eq=False)

    def __bool__(self) -> bool:
        if self.relation in ("==", "!=") and not _recording.find_origin:
            return self.relation == "!="
        return self._refuse()

    def __eq__(self, other: object) -> bool:
        is_same = type(other) is Condition and same(self._parts, other._parts)
        return is_same if is_same or not _recording.find_origin else self._refuse()

    @property
    def _parts(self) -> tuple[int, str, int]:
        return self.left, self.relation, self.right

    def _refuse(self, other: object = None) -> NoReturn:
        advice = "give its Dim a min or max that decides this, or use a number for that size"
        raise _undecided(f"whether {self}", self, advice)

    __int__ = __add__ = __radd__ = __mul__ = __rmul__ = __and__ = __rand__ = __or__ = __ror__ = _refuse

    def __repr__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


def _arithmetic(compute: Callable[[Polynomial, Polynomial], Polynomial]) -> tuple[Any, Any]:
    """An operator and its reflected form."""

    def method(self: "Dim", other: object, *, reflected: bool = False) -> Any:
        if isinstance(other, float | np.floating):
            _refuse_fraction(self)
        if not isinstance(other, Dim | int | np.integer):
            return _other_operand(self, other)
        operands = self._terms, terms_of(other)
        return of_terms(polynomial.cancelled(compute(*(operands[::-1] if reflected else operands))))

    return method, functools.partialmethod(method, reflected=True)


def _remainder(a: Polynomial, b: Polynomial) -> Polynomial:
    return polynomial.add(a, polynomial.multiply(b, polynomial.floor_divide(a, b)), -1)


def _comparison(relation: str) -> Any:
    def method(self: "Dim", other: object) -> Any:
        if isinstance(other, Dim | int | np.integer):
            low, high = polynomial.bounds(polynomial.add(self._terms, terms_of(other), -1))
            signs = {low, high, min(max(low, 0), high)}
            answers = {RELATIONS[relation](difference, 0) for difference in signs}
            return answers.pop() if len(answers) == 1 else Condition(self, relation, of_terms(terms_of(other)))
        if not isinstance(other, float | np.floating):
            return _other_operand(self, other)
        if not abs(float(other)) < polynomial.MAX_VALUE:
            return RELATIONS[relation](0, float(other))
        if relation in ("==", "!=") and not float(other).is_integer():
            return relation == "!="
        return method(self, math.ceil(other) if relation in ("<", ">=") else math.floor(other))

    return method


def _refuse_fraction(size: "Dim", other: object = 0) -> Any:
    if not isinstance(other, Dim | int | float | np.number):
        return _other_operand(size, other)
    advice = "a size can only be part of whole-number arithmetic, so use //, or apply it to a tensor, as in x / n"
    raise _undecided(f"a float made of {size}", size, advice)


def _other_operand(size: "Dim", other: object) -> Any:
    """A tensor has its own operators. An array has none for a size, and ``==`` would be False."""
    if isinstance(other, np.ndarray | np.bool_) and _recording.find_origin:
        raise _undecided(f"an array made with {size}", size, "make the array a tensor first, with client.tensor")
    return NotImplemented


if TYPE_CHECKING:  # A Dim goes wherever a size does, and runners never meet one.
    _Integer = int
else:
    _Integer = object


class Dim(_Integer):
    """A named size, from ``min`` to ``max``. ``+``, ``-``, ``*``, ``//`` and ``%`` make expressions, also Dims.

    A comparison is True or False only where the ranges decide it. Python cannot branch on any other, nor make an int of
    a Dim: that is a ``CaptureError``.
    """

    __slots__ = ("_hash", "_terms")
    __array_priority__ = 1  # So that a NumPy integer on the left leaves the arithmetic to the Dim.
    _terms: Polynomial
    _hash: int

    def __new__(cls, name: str, min: int = 1, max: int | None = None) -> "Dim":
        if not isinstance(name, str) or not name.isidentifier() or not name.isprintable() or len(name) > MAX_NAME:
            raise InvalidOpError(f"a size's name must be like a variable's, as 'batch' is, not {name!r:.200}")
        low, high = ends = min, MAX_SIZE if max is None else max
        if not all(type(end) is int or isinstance(end, np.integer) for end in ends) or not 0 <= low <= high:
            raise InvalidOpError(f"the size {name} needs whole numbers with 0 <= min <= max, not {min!r} and {max!r}")
        if low > MAX_SIZE:
            raise InvalidOpError(f"the size {name} is too large for any machine")
        return _dim(polynomial.of_atom(Atom("name", (str(name), int(low), minimum(int(high), MAX_SIZE)))))

    @property
    def name(self) -> str:
        """The name, or for an expression its text."""
        return polynomial.text(self._terms)

    @property
    def min(self) -> int:
        return bounds(self)[0]

    @property
    def max(self) -> int | None:
        """The largest value, or None if there is no limit."""
        high = bounds(self)[1]
        return high if high < MAX_SIZE else None

    __add__, __radd__ = _arithmetic(polynomial.add)
    __sub__, __rsub__ = _arithmetic(functools.partial(polynomial.add, times=-1))
    __mul__, __rmul__ = _arithmetic(polynomial.multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(polynomial.floor_divide)
    __mod__, __rmod__ = _arithmetic(_remainder)
    __truediv__ = __rtruediv__ = __rpow__ = _refuse_fraction  # type: ignore[assignment]
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, RELATIONS)

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if isinstance(exponent, int | np.integer) and 0 <= exponent <= polynomial.MAX_NODES:
            power = math.prod([self] * int(exponent))
            return power if modulus is None else power % modulus
        return _refuse_fraction(self, exponent)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __neg__(self) -> int:
        return of_terms(polynomial.add((), self._terms, -1))

    def __pos__(self) -> int:
        return self

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        low, high = bounds(self)
        if low != high:
            raise _undecided(f"the value of {self}", self, "pass it to ops as it is, or use a number for that size")
        return low

    def __float__(self) -> float:
        low, high = bounds(self)
        return float(low if low == high else _refuse_fraction(self))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not isinstance(vars(np).get(name), np.ufunc):
            raise AttributeError(f"a Dim has no attribute {name!r}")
        return functools.partial(_refuse_fraction, self)  # NumPy's sqrt calls an object's sqrt, and so on.

    def __hash__(self) -> int:
        """A set or dict compares only keys of equal hashes, so ``n in {1, 2}`` would be False at every size."""
        if _recording.find_origin:
            caller = sys._getframe(1)  # noqa: SLF001  # Python's documented way.
            package = caller.f_globals.get("__name__", "").partition(".")[0]
            if package not in _KEYED_BY_EXPRESSION and caller.f_code.co_name != "__hash__":  # As of an op.
                raise _undecided(f"where {self} is in a set or dict", self, "use a number for that size")
        return self._hash

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Dim is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return _dim, (self._terms,)

    def __repr__(self) -> str:
        return self.name


@functools.lru_cache(maxsize=1 << 12)
def _dim(terms: Polynomial) -> Dim:
    polynomial.check_limits(terms)
    dim = object.__new__(Dim)
    object.__setattr__(dim, "_terms", terms)
    object.__setattr__(dim, "_hash", hash(terms))
    return dim


def of_terms(terms: Polynomial) -> int:
    value = polynomial.as_constant(terms)
    return _dim(terms) if value is None else value


def terms_of(size: "int | np.integer[Any]") -> Polynomial:
    return size._terms if type(size) is Dim else polynomial.constant(int(size))  # noqa: SLF001


def bounds(size: int) -> tuple[int, int]:
    """Numbers that a size always lies between."""
    return polynomial.bounds(terms_of(size))


def described(dim: Dim) -> str:
    """A named size with its range: ``length (1 to 512)``."""
    low, high = bounds(dim)
    return f"{dim} ({low} or more)" if high == MAX_SIZE else f"{dim} ({low} to {high})"


def minimum(*sizes: int) -> int:
    return _extreme("min", sizes) if Dim in map(type, sizes) else min(sizes)


def maximum(*sizes: int) -> int:
    return _extreme("max", sizes) if Dim in map(type, sizes) else max(sizes)


def _extreme(kind: Extreme, sizes: tuple[int, ...]) -> int:
    return of_terms(polynomial.extreme(kind, tuple(map(terms_of, sizes))))


def ceil_div(size: int, divisor: int) -> int:
    return (size + divisor - 1) // divisor if type(divisor) is int and divisor > 0 else -(-size // divisor)


def one_if_positive(size: int) -> int:
    """1 or 0, as a size. Multiplying by it takes the place of a branch."""
    return minimum(maximum(size, 0), 1)


def surely(comparison: object) -> bool:
    """Whether a comparison of sizes holds for all their values."""
    return type(comparison) is not Condition and bool(comparison)


def possibly(comparison: object) -> bool:
    """Whether a comparison of sizes may hold for some of their values."""
    return type(comparison) is Condition or bool(comparison)


def same(a: object, b: object) -> bool:
    """Whether two shapes, or other things that hold sizes, are equal for all the sizes' values."""
    try:
        return bool(a == b)
    except UndecidedError:
        return False


def differ(a: object, b: object) -> bool:
    """Whether two sizes, or sequences of them, are unequal for all the sizes' values."""
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return not same(a, b) and (len(a) != len(b) or any(map(differ, a, b)))
    return surely(a != b)


_PLAIN = frozenset({int, float, bool, str, type(None)})


def dims_in(*values: object) -> dict[str, Dim]:
    """The named sizes in sizes, tuples, lists and attrs instances, such as ops, in order. A name has one range."""
    found: dict[str, Dim] = {}
    for expression in expressions_in(values):
        for atom in polynomial.named_atoms(terms_of(expression)):
            dim = _dim(polynomial.of_atom(atom))
            if terms_of(known := found.setdefault(atom.operands[0], dim)) != terms_of(dim):
                raise CaptureError(
                    f"one name stands for two sizes, {described(known)} and {described(dim)}; use one Dim for both"
                )
    return found


def expressions_in(values: Any) -> list[Dim]:
    """Each Dim in a sequence of the things that ``dims_in`` takes."""
    found = []
    for value in values:
        kind: Any = type(value)
        if kind in _PLAIN:
            continue
        if kind is Dim:
            found.append(value)
        elif isinstance(value, tuple | list):
            found += expressions_in(value)
        elif fields := _field_names(kind):
            found += expressions_in([getattr(value, name) for name in fields])
    return found


@functools.lru_cache(maxsize=1 << 12)
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in attrs.fields(kind) if field.name != "origin") if attrs.has(kind) else ()


def evaluate(size: int, sizes: Mapping[str, int]) -> int:
    """``size`` with some of its names replaced by numbers, or by other sizes."""
    if type(size) is not Dim:
        return size
    value = _evaluated(terms_of(size), sizes)
    return value if type(value) is Dim else polynomial.check_value(value)


def _evaluated(terms: Polynomial, sizes: Mapping[str, int]) -> int:
    return sum(math.prod([_atom_value(atom, sizes) for atom in factors], start=times) for factors, times in terms)


def _atom_value(atom: Atom, sizes: Mapping[str, int]) -> int:
    if atom.kind == "name":
        return sizes[atom.operands[0]] if atom.operands[0] in sizes else _dim(polynomial.of_atom(atom))
    return OPERATIONS[atom.kind](*[_evaluated(operand, sizes) for operand in atom.operands])


OPERATIONS: dict[str, Callable[..., int]] = {"//": operator.floordiv, "min": minimum, "max": maximum}
"""What each kind of atom computes."""
