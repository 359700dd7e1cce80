"""Nodes that compute named sizes, and expressions in them, from the shapes of a model's inputs."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ir import polynomial
from ir.dim import Dim, of_terms, terms_of
from ir.dtype import DType
from ir.polynomial import Atom, Polynomial
from ir.readings import readings
from ir.tensor import TensorIr

if TYPE_CHECKING:
    from ir.onnx.emitter import Emitter, Value


class SizeNodes:
    """Each size is computed once, when it is first needed, as an i64 vector of one element."""

    def __init__(self, g: "Emitter", inputs: Mapping[str, TensorIr]) -> None:
        self._g, self._inputs = g, inputs
        self._readings = {reading.dim.name: reading for reading in readings(inputs)}
        self._values: dict[object, Value] = {}

    def scalar(self, size: int) -> "Value":
        return self._g.reshape(self.vector([size]), ())

    def vector(self, sizes: Iterable[int]) -> "Value":
        if (key := tuple(map(terms_of, sizes))) not in self._values:
            self._values[key] = self._sum(key[0]) if len(key) == 1 else self._joined(map(of_terms, key))
        return self._values[key]

    def _joined(self, sizes: Iterable[int]) -> "Value":
        parts: list[Value] = []
        for is_named, group in itertools.groupby(sizes, lambda size: isinstance(size, Dim)):
            run = list(group)
            parts += [self.vector([size]) for size in run] if is_named else [self._g.constant(run)]
        return self._g("Concat", *parts, axis=0)

    def _of(self, terms: Polynomial) -> "Value":
        return self.vector([of_terms(terms)])

    def _sum(self, terms: Polynomial) -> "Value":
        if (number := polynomial.as_constant(terms)) is not None:
            return self._g.constant([number])
        if len(terms) > 1:
            return functools.reduce(functools.partial(self._g, "Add"), [self._of((term,)) for term in terms])
        ((factors, times),) = terms
        if times == 1 and len(factors) == 1:
            return self._atom(factors[0])
        parts = [*map(polynomial.of_atom, factors), *[polynomial.constant(times)] * (times != 1)]
        return functools.reduce(functools.partial(self._g, "Mul"), map(self._of, parts))

    def _atom(self, atom: Atom) -> "Value":
        g = self._g
        if atom.kind == "name":
            _, name, axis, times, rest = self._readings[atom.operands[0]]
            (size,) = g.many("Shape", [DType.I64], self._inputs[name], start=axis, end=axis + 1)
            size = g("Sub", size, self.vector([rest])) if terms_of(rest) else size
            return size if times == 1 else g("Div", size, times)
        operands = list(map(self._of, atom.operands))
        if atom.kind != "//":
            return g(atom.kind.title(), *operands)
        dividend, divisor = operands
        (least, _), (lowest, _) = map(polynomial.bounds, atom.operands)
        if min(least, lowest) < 0:  # Div rounds towards zero.
            dividend = g("Sub", dividend, g("Mod", dividend, divisor))
        return g("Div", dividend, divisor)
