"""Tells whether a graph is the one that routes were made for, and marks its ops so that routes can name them."""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from ir import DType, Graph, InvalidOpError, OpIr, Origin, TensorIr
from ir.graph_data import all_dims
from ir.op import stamp
from ir.state import with_explicit_state
from ir.text import Printer, printable
from router.graph_cache import once_per_graph
from router.listing import abridged
from router.tools.selection import origin_of


@attrs.frozen
class Identity:
    """Weights' values and origins are no part of it, so routes outlast fine-tuning and a moved line.

    Attributes:
        inputs: The type of each, for people to read.
        dims: Its named sizes.
        digest: Of what is the same at all sizes: the ops, their wiring, dtypes and ranks, and the weights' shapes.
        exact_digest: Of all shapes and options. It counts unless one graph has numbers where the other has names.
    """

    inputs: dict[str, str]
    op_count: int
    dims: list[str]
    digest: str
    exact_digest: str

    def matches(self, other: "Identity") -> bool:
        if (self.digest, self.op_count) != (other.digest, other.op_count):
            return False
        if self.dims == other.dims:
            return self.exact_digest == other.exact_digest
        axes = zip(*(re.split(r"[][,]", "".join(one.inputs.values())) for one in (self, other)), strict=False)
        return all(a == b for a, b in axes if a.isdigit() and b.isdigit())

    def numbered(self, graph: Graph) -> Graph:
        """``graph`` with a number on each op. It must be this one, or have been made of its numbered ops."""
        if any(isinstance(op.origin, _Numbered) and op.origin.digest == self.digest for op in graph.ops[:1]):
            return graph
        if not self.matches(found := identity_of(graph)):
            this = "other ops, shapes or options" if str(found) == str(self) else str(found)
            problem = f"these routes are for another graph, of {self}; this one has {this}. Tune this one"
            raise InvalidOpError(printable(problem))
        return _numbered(graph)

    def __str__(self) -> str:
        inputs = abridged([f"{name}: {kind}" for name, kind in self.inputs.items()], 4)
        return f"{self.op_count:,} ops on ({inputs})"


@attrs.frozen
class _Numbered(Origin):
    """An origin goes with its op through binding, staging and the tools that run ops one by one. So does this."""

    index: int = attrs.field(eq=False, kw_only=True)
    digest: str = attrs.field(eq=False, kw_only=True)


def number_of(op: OpIr) -> int | None:
    return op.origin.index if isinstance(op.origin, _Numbered) else None


@once_per_graph
def identity_of(graph: Graph) -> Identity:
    pure = with_explicit_state(graph)
    weights = {constant.ir.id for constant in pure.constants.values()}
    digest = _digest(pure, lambda x: x.shape if x.id in weights else x.ndim, _options_without_numbers)
    exact = _digest(pure, lambda x: tuple(map(str, x.shape)), _call_without_names(pure))
    inputs = {name: str(tensor) for name, tensor in graph.inputs.items()}
    return Identity(inputs, len(graph.ops), sorted(all_dims(graph)), digest, exact)


@once_per_graph
def _numbered(graph: Graph) -> Graph:
    ops, digest = [op.rewired(lambda tensor: tensor) for op in graph.ops], identity_of(graph).digest
    for index, op in enumerate(ops):
        place = attrs.astuple(origin_of(op))[: len(attrs.fields(Origin))]
        stamp(op, _Numbered(*place, index=index, digest=digest))
    return attrs.evolve(graph, ops=ops)


def _digest(graph: Graph, size: Callable[[TensorIr], object], details: Callable[[OpIr], object]) -> str:
    """Handles count by where they first appear, since saving a graph gives them other ids."""
    numbers: dict[int, int] = {}

    def described(tensors: tuple[TensorIr, ...]) -> list[object]:
        return [(numbers.setdefault(x.id, len(numbers)), str(x.dtype), size(x)) for x in tensors]

    ops = [(op.name, described(op.inputs + op.outputs), details(op)) for op in graph.ops]
    return hashlib.sha256(repr((ops, described(tuple(graph.outputs.values())))).encode()).hexdigest()[:16]


def _options_without_numbers(op: OpIr) -> Mapping[str, Any]:
    """Any number may stand for a named size."""
    return {name: str(value) for name, value in op.attributes.items() if isinstance(value, bool | str | DType)}


def _call_without_names(graph: Graph) -> Callable[[OpIr], str]:
    return Printer(attrs.evolve(graph, ops=(), inputs={}, constants={})).call
