"""Nodes that compute named sizes, and expressions in them, from the shapes of a model's inputs or from its data."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ir import polynomial
from ir.dim import Dim, UndecidedError, dims_in, of_terms, terms_of
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Given, Value
from ir.op import OpIr
from ir.polynomial import Atom, Polynomial
from ir.readings import defining_ops, readings
from ir.tensor import TensorIr


class SizeEmitter(Emitter):
    """An emitter whose constants may have named sizes. Each is computed once, as an i64 vector of one element."""

    def __init__(self, inputs: Mapping[str, TensorIr], taken: Iterable[str]) -> None:
        super().__init__(guarded=False, taken=taken)
        self._inputs = inputs
        self._readings = {reading.dim.name: reading for reading in readings(inputs)}
        self._from_data: dict[str, Value] = {}
        self._vectors: dict[object, Value] = {}

    def add(self, op: OpIr) -> None:
        super().add(op)
        for name, defining in defining_ops([op], self._readings).items():
            if name not in self._from_data:
                self._from_data[name] = self.reshape(defining.out, (1,))

    def many(
        self, kind: str, dtypes: Sequence[DType | None], /, *inputs: Given | float, **attributes: Any
    ) -> list[Value]:
        if named := dims_in(*attributes.values()):
            raise UndecidedError(f"an attribute of {kind} cannot be a named size", named)
        return super().many(kind, dtypes, *inputs, **attributes)

    def constant(self, data: Any, dtype: DType = DType.I64) -> Value:
        """A named size may be the number, or be in a flat sequence."""
        if not dims_in(data):
            return super().constant(data, dtype)
        return self.cast(self.reshape(self._vector([data]), ()) if isinstance(data, Dim) else self._vector(data), dtype)

    def _vector(self, sizes: Iterable[int]) -> Value:
        if (key := tuple(map(terms_of, sizes))) not in self._vectors:
            self._vectors[key] = self._sum(key[0]) if len(key) == 1 else self._joined(map(of_terms, key))
        return self._vectors[key]

    def _joined(self, sizes: Iterable[int]) -> Value:
        parts: list[Value] = []
        for is_named, group in itertools.groupby(sizes, lambda size: isinstance(size, Dim)):
            run = list(group)
            parts += [self._vector([size]) for size in run] if is_named else [self.constant(run)]
        return self("Concat", *parts, axis=0)

    def _of(self, terms: Polynomial) -> Value:
        return self._vector([of_terms(terms)])

    def _sum(self, terms: Polynomial) -> Value:
        if (number := polynomial.as_constant(terms)) is not None:
            return self.constant([number])
        if len(terms) > 1:
            return functools.reduce(functools.partial(self, "Add"), [self._of((term,)) for term in terms])
        ((factors, times),) = terms
        if times == 1 and len(factors) == 1:
            return self._atom(factors[0])
        parts = [*map(polynomial.of_atom, factors), *[polynomial.constant(times)] * (times != 1)]
        return functools.reduce(functools.partial(self, "Mul"), map(self._of, parts))

    def _atom(self, atom: Atom) -> Value:
        if atom.kind == "name" and atom.operands[0] in self._from_data:
            return self._from_data[atom.operands[0]]
        if atom.kind == "name":
            _, name, axis, times, rest = self._readings[atom.operands[0]]
            (size,) = self.many("Shape", [DType.I64], self._inputs[name], start=axis, end=axis + 1)
            size = self("Sub", size, self._vector([rest])) if terms_of(rest) else size
            return size if times == 1 else self("Div", size, times)
        operands = list(map(self._of, atom.operands))
        if atom.kind != "//":
            return self(atom.kind.title(), *operands)
        dividend, divisor = operands
        (least, _), (lowest, _) = map(polynomial.bounds, atom.operands)
        if min(least, lowest) < 0:  # Div rounds towards zero.
            dividend = self("Sub", dividend, self("Mod", dividend, divisor))
        return self("Div", dividend, divisor)
