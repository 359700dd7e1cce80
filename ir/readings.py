"""Which named sizes a graph has: those that can be read from the shapes of its inputs, or from an op's result."""

import functools
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from ir import polynomial
from ir.dim import Dim, dims_in, expressions_in, of_terms, terms_of
from ir.errors import CaptureError
from ir.op import OpIr
from ir.ops.selection import AsSizeOpIr
from ir.tensor import TensorIr


class Reading(NamedTuple):
    """Where a named size is read: an input has ``times * dim + rest`` along ``axis``."""

    dim: Dim
    input: str
    axis: int
    times: int
    rest: int


def readings(inputs: Mapping[str, TensorIr]) -> tuple[Reading, ...]:
    """A reading for each named size, whose ``rest`` needs only those before it. Raises if the inputs leave one open."""
    axes = [(name, axis, size) for name, x in inputs.items() for axis, size in enumerate(x.shape) if type(size) is Dim]
    return _readings(tuple(axes))


@functools.lru_cache(64)
def _readings(given: tuple[tuple[str, int, Dim], ...]) -> tuple[Reading, ...]:
    dims, axes = dims_in(given), sorted(given, key=lambda entry: not entry[2].name.isidentifier())
    found: dict[str, Reading] = {}
    for _ in range(polynomial.MAX_DEPTH):
        for name, axis, size in axes:
            unknown = [dim for key, dim in dims_in(size).items() if key not in found]
            if len(unknown) == 1 and (times := dict(terms_of(size)).get(terms_of(unknown[0])[0][0])):
                rest = of_terms(polynomial.add(terms_of(size), terms_of(unknown[0]), -times))
                if unknown[0].name not in dims_in(rest):
                    found[unknown[0].name] = Reading(unknown[0], name, axis, times, rest)
        if len(found) == len(dims):
            return tuple(found.values())
    name = next(name for name in dims if name not in found)
    raise CaptureError(
        f"the inputs' shapes do not tell the size {name}; it needs an axis such as {name} or 2*{name} + 1"
    )


def defining_ops(ops: Iterable[OpIr], known: Container[str]) -> dict[str, AsSizeOpIr]:
    """By name, the op that gives each size that depends on data its value. ``known`` has the inputs' sizes."""
    found: dict[str, AsSizeOpIr] = {}
    for op in ops:
        if type(op) is AsSizeOpIr and (name := str(op.size)).isidentifier() and name not in known:
            found.setdefault(name, op)
    return found


def defined_dims(ops: Iterable[OpIr], known: Container[str]) -> dict[str, Dim]:
    return dims_in([op.size for op in defining_ops(ops, known).values()])


def check_known(dims: Mapping[str, Dim], values: Iterable[object]) -> None:
    """Raises unless each named size in ``values`` is one of ``dims``."""
    if expressions := expressions_in(values):
        for name, dim in dims_in(expressions).items():
            if name not in dims:
                raise CaptureError(f"the named size {name} has no value here: it is not the size of a captured input")
            dims_in(dims[name], dim)
