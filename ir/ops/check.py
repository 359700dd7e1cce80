"""The argument checks that ops' ``create`` methods share. Each takes the op's class, so that its error names the op.

With named sizes, a rule refuses only what fails for all their values. It runs again when they are given.
"""

import math
import operator
from collections.abc import Collection
from typing import Any, Protocol, TypeVar

import numpy as np

from ir.dim import MAX_SIZE, Dim, bounds, differ, maximum, minimum, of_terms, possibly, same, surely, terms_of
from ir.dtype import DType, DTypeLike
from ir.errors import InvalidOpError
from ir.polynomial import Atom, of_atom
from ir.tensor import NewHandle, Scalar, Shape, TensorIr, as_number, as_shape

T = TypeVar("T")


class Op(Protocol):
    """What is being called: an op's class, or a function that records several ops."""

    def invalid(self, problem: str, /) -> InvalidOpError: ...


FLOATS = frozenset(dtype for dtype in DType if dtype.is_float)
INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
NUMBERS = FLOATS | INTEGERS
BOOLS = frozenset({DType.BOOL})
ANY = NUMBERS | BOOLS
_RANGES = {dtype: (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max) for dtype in INTEGERS}
_KIND_NAMES = {FLOATS: "a float tensor", INTEGERS: "an integer tensor", NUMBERS: "a tensor of numbers"}


def dtypes(op: Op, allowed: frozenset[DType], /, **tensors: TensorIr) -> DType:
    """The one dtype that all of ``tensors`` have, which must be among ``allowed``."""
    found = None
    for name, tensor in tensors.items():
        if type(tensor) is not TensorIr:
            raise op.invalid(f"{name} must be a tensor, not {tensor!r}")
        if found is None:
            found = tensor.dtype
            if found not in allowed:
                kind = _KIND_NAMES.get(allowed) or f"of dtype {' or '.join(sorted(allowed))}"
                raise op.invalid(f"{name} {tensor} must be {kind}; convert it with cast")
        elif tensor.dtype is not found:
            first = next(iter(tensors))
            raise op.invalid(f"{first} {tensors[first]} and {name} {tensor} differ in dtype; convert one with cast")
    assert found is not None
    return found


def optional(op: Op, name: str, tensor: TensorIr | None, dtype: DType, shape: Shape) -> None:
    """``tensor`` is absent, or as in ``exactly``."""
    if tensor is not None:
        exactly(op, name, tensor, dtype, shape)


def exactly(op: Op, name: str, tensor: TensorIr, dtype: DType, shape: Shape) -> None:
    """``tensor`` has the dtype and shape that the other arguments call for."""
    if type(tensor) is not TensorIr:
        raise op.invalid(f"{name} must be a tensor, not {tensor!r}")
    if tensor.dtype is not dtype or (not same(tensor.shape, shape) and differ(tensor.shape, shape)):
        advice = "" if differ(tensor.shape, shape) else "; convert it with cast"
        raise op.invalid(f"{name} is {tensor}, but the other arguments call for {TensorIr(0, shape, dtype)}{advice}")


def rank(op: Op, name: str, tensor: TensorIr, axes: int, layout: str, *, or_more: bool = False) -> None:
    """``tensor`` has that many axes; ``layout`` says what they are."""
    found = len(tensor.shape)
    if found < axes or (found > axes and not or_more):
        raise op.invalid(f"{name} {tensor} has rank {found}, but must have {axes}{' or more' * or_more}: {layout}")


def integer(op: Op, name: str, value: Any, least: int = -MAX_SIZE) -> int:
    """A whole number, of at least ``least``."""
    if type(value) is not int:
        if not isinstance(value, np.integer):
            raise op.invalid(f"{name} must be a whole number, not {value!r}")
        value = operator.index(value)
    if value < least:
        raise op.invalid(f"{name} must be at least {least}, not {value}")
    if value > MAX_SIZE:
        raise op.invalid(f"{name} {value} is too large")
    return int(value)


def size(op: Op, name: str, value: Any, least: int = -MAX_SIZE) -> int:
    """As ``integer``, or a named size."""
    if type(value) is not Dim:
        return integer(op, name, value, least)
    if surely(value < least):
        raise op.invalid(f"{name} must be at least {least}, not {value}")
    return value


def real(op: Op, name: str, value: object, least: float = -math.inf) -> float:
    """A finite number, of at least ``least``."""
    number = as_number(value)
    if number is None or isinstance(number, bool | Dim) or not abs(number) < 1e308:
        raise op.invalid(f"{name} must be a finite number, not {value!r}")
    if number < least:
        raise op.invalid(f"{name} must be at least {least}, not {number}")
    return float(number)


def flag(op: Op, name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise op.invalid(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(op: Op, name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise op.invalid(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return str(value)


def instance(op: Op, options: object, kind: type[T]) -> T:
    if not isinstance(options, kind):
        raise op.invalid(f"options must be {kind.__name__}, not {options!r}")
    return options


def dtype(op: Op, name: str, value: DTypeLike, allowed: frozenset[DType] = ANY) -> DType:
    """A dtype given as an option."""
    try:
        found = DType.of(value)
    except InvalidOpError as error:
        raise op.invalid(f"{name} {error}") from None
    if found not in allowed:
        raise op.invalid(f"{name} must be one of {', '.join(sorted(allowed))}, not {found}")
    return found


def shape(op: Op, sizes: Any) -> Shape:
    """A shape that is given as an option, or that options can make too large."""
    try:
        return as_shape(sizes)
    except InvalidOpError as error:
        raise op.invalid(str(error)) from None


def axis(op: Op, dim: Any, tensor: TensorIr, extra: int = 0) -> int:
    """``dim`` counted from the front. ``extra`` is 1 where it may be the position of a new axis."""
    dim, count = integer(op, "dim", dim), len(tensor.shape) + extra
    if not -count <= dim < count:
        raise op.invalid(f"dim {dim} is out of range for {tensor}, which has rank {tensor.ndim}")
    return int(dim % count)


def axes(op: Op, dims: Any, tensor: TensorIr) -> tuple[int, ...]:
    """One dim or several, counted from the front, in the order given; None is all of them."""
    if dims is None:
        return tuple(range(tensor.ndim))
    found = tuple(axis(op, dim, tensor) for dim in (dims if isinstance(dims, list | tuple | range) else (dims,)))
    if len(set(found)) < len(found):
        raise op.invalid(f"dims {dims} name an axis of {tensor} twice")
    return found


def scalar(op: Op, name: str, value: object, dtype: DType) -> Scalar:
    """A number as an operand beside tensors of ``dtype``. It never promotes that dtype."""
    number = value if type(value) is float or type(value) is int else as_number(value)
    if number is None:
        raise op.invalid(f"{name} must be a tensor or a real number, not {value!r}")
    if type(number) is Dim:
        return Scalar(number)
    if dtype.is_float:
        try:
            return Scalar(float(number))
        except OverflowError:
            raise op.invalid(f"{name} is too large for any float") from None
    if isinstance(number, float) and not number.is_integer():
        raise op.invalid(f"{name} {number} is not a whole number, but the tensor is {dtype}; convert that with cast")
    low, high = _RANGES.get(dtype, (0, 1))
    if not low <= number <= high:
        raise op.invalid(f"{name} {number} does not fit {dtype}; convert the tensor with cast")
    return Scalar(int(number) if dtype.is_integer else bool(number))


def broadcast(op: Op, /, **shapes: Shape) -> Shape:
    """The shape that these broadcast to, as in NumPy."""
    result: Shape = ()
    for sizes in shapes.values():
        if not result or same(sizes, result):
            result = sizes
            continue
        missing = len(result) - len(sizes)
        found: Any = tuple(map(_broadcast_size, (1,) * -missing + result, (1,) * missing + sizes))
        if None in found:
            listed = " and ".join(f"{name} {list(sizes)}" for name, sizes in shapes.items())
            raise op.invalid(f"the shapes of {listed} do not broadcast")
        result = found
    return result


def _broadcast_size(a: int, b: int) -> int | None:
    if type(a) is int and type(b) is int:
        return b if a in (1, b) else a if b == 1 else None
    if surely(a != b) and surely(a != 1) and surely(b != 1):
        return None
    if surely(a == 1) or (type(b) is int and b != 1):
        return b
    if surely(b == 1) or surely(a != 1) or surely(a == b):
        return a
    if surely(b != 1):
        return b
    (most_a, least_a), (most_b, least_b) = _broadcast_parts(a), _broadcast_parts(b)
    return maximum(most_a, most_b) * minimum(least_a, least_b, 1)


def _broadcast_parts(size: int) -> tuple[int, int]:
    """The two factors of a size that is a broadcast already, so that another does not double its expression."""
    match terms_of(size):
        case (((Atom("max") as most, Atom("min") as least), 1),):
            parts = of_terms(of_atom(most)), of_terms(of_atom(least))
            if same(minimum(*parts, 1), parts[1]) and bounds(parts[1])[0] >= 0:
                return parts
    return size, size


def broadcasts(sizes: Shape, target: Shape) -> bool:
    pairs = zip(reversed(sizes), reversed(target), strict=False)
    return len(sizes) <= len(target) and all(possibly(a == 1) or possibly(a == b) for a, b in pairs)


def broadcasts_to(op: Op, name: str, tensor: TensorIr, target: Shape) -> None:
    """``tensor`` broadcasts to ``target``."""
    if not broadcasts(tensor.shape, target):
        raise op.invalid(f"{name} {tensor} does not broadcast to {list(target)}")


def like(tensor: TensorIr, new: NewHandle) -> TensorIr:
    """An empty handle with the shape and dtype of ``tensor``."""
    return TensorIr(new(), tensor.shape, tensor.dtype)


def with_size(tensor: TensorIr, dim: int, size: int) -> Shape:
    """The shape of ``tensor`` with another size on one axis."""
    return (*tensor.shape[:dim], size, *tensor.shape[dim + 1 :])
