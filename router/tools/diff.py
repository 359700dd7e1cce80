"""What changed from one graph to another."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs

from ir import Constant, Dim, Graph, TensorIr, verify
from ir.dim import described
from ir.errors import check_type
from ir.graph_data import all_dims
from ir.schema import READS, WRITES, Role
from ir.text import Printer, printable
from router.tools.delta import Delta, delta_of
from router.tools.matching import Matching, Side, fields_of, is_numbered, paired_names
from router.tools.stepping import Progress, check_progress

__all__ = ["Change", "Detail", "Diff", "diff"]

Kind = Literal["added", "removed", "changed", "moved"]
Subject = Literal[
    "op", "input", "output", "constant", "default value", "recorded value", "graph", "size", "condition", "state"
]

_SIGNS = {"added": "+", "removed": "-", "changed": "~", "moved": ">"}


@attrs.frozen
class Detail:
    """One thing that changed, such as an option, an operand or a type, as text."""

    field: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.field} {self.before} -> {self.after}"


@attrs.frozen
class Change:
    """One difference, which prints as one line.

    Attributes:
        name: That of the op or the tensor; in the second graph, if it is there.
        description: The change in words.
        index_a: The op's index in the first graph, if it is there; likewise ``index_b``.
        delta: The size of a change to values.
    """

    kind: Kind
    subject: Subject
    name: str
    description: str
    index_a: int | None = None
    index_b: int | None = None
    details: tuple[Detail, ...] = ()
    delta: Delta | None = None

    def __str__(self) -> str:
        indices = dict.fromkeys(str(index) for index in (self.index_a, self.index_b) if index is not None)
        label = f"{self.subject} {' -> '.join(indices) or self.name}".rstrip()
        return printable(f"{_SIGNS[self.kind]} {label}: {self.description}")


@attrs.frozen(repr=False)
class Diff:
    """The changes: to sizes, inputs, constants, ops, outputs and state, in that order. Without any, it is false."""

    changes: Sequence[Change]

    @property
    def same(self) -> bool:
        return not self.changes

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __len__(self) -> int:
        return len(self.changes)

    def to_json(self) -> dict[str, Any]:
        return {"same": self.same, "changes": [attrs.asdict(change) for change in self.changes]}

    def __repr__(self) -> str:
        return "\n".join(map(str, self.changes)) or "no differences"


def diff(a: Graph, b: Graph, *, progress: Progress | None = None) -> Diff:
    """What changed from ``a`` to ``b``. Ids and origins are ignored, and nothing runs.

    Args:
        progress: Called with the number of pairs of constants that have been compared, and their total.
    """
    check_progress(progress)
    for graph in (a, b):
        check_type(graph, Graph, "diff takes two Graphs, from capture or ir.load")
        verify(graph)
    differ = _Differ(a, b)
    # These come first, because they pair the constants that they meet.
    ops, outputs = list(differ.ops()), [*differ.outputs(), *differ.state()]
    return Diff((*differ.sizes(), *differ.inputs(), *differ.constants(progress), *ops, *outputs))


class _Differ:
    def __init__(self, a: Graph, b: Graph) -> None:
        self._a, self._b = a, b
        self._matching = Matching(a, b)
        self._printer = functools.cache(lambda side: Printer(side.graph))
        self._shown: set[tuple[Side, int]] = set()  # Tensors that a line already names.

    def sizes(self) -> Iterator[Change]:
        old, new = ({name: _range(dim) for name, dim in all_dims(graph).items()} for graph in (self._a, self._b))
        yield from _one_sided("size", old, new)
        for name in old:
            if name in new and old[name] != new[name]:
                detail = Detail("range", old[name], new[name])
                yield Change("changed", "size", name, str(detail), details=(detail,))
        needed, needs = (dict.fromkeys(map(str, graph.conditions)) for graph in (self._a, self._b))
        yield from (Change("removed", "condition", "", text) for text in needed if text not in needs)
        yield from (Change("added", "condition", "", text) for text in needs if text not in needed)

    def state(self) -> Iterator[Change]:
        """A state's start value is compared as a constant."""
        a, b = self._a.state, self._b.state
        yield from _one_sided("state", a, b)
        for name in a:
            if name in b and (details := tuple(self._operand_details("next value", a[name], b[name]))):
                yield Change("changed", "state", name, str(details[0]), details=details)

    def inputs(self) -> Iterator[Change]:
        yield from self._ports("input", self._a.inputs, self._b.inputs)
        yield from _values("default value", self._matching.inputs, self._a.defaults, self._b.defaults)
        if list(self._a.inputs) == list(self._b.inputs) and self._a.parameters != self._b.parameters:
            yield Change("changed", "graph", "", "the inputs nest differently")

    def outputs(self) -> Iterator[Change]:
        a, b = self._a, self._b
        yield from self._ports("output", a.outputs, b.outputs)
        if list(a.outputs) == list(b.outputs) and a.result != b.result:
            yield Change("changed", "graph", "", "the outputs nest differently")
        yield from _values("recorded value", paired_names(a.outputs, b.outputs), a.expected, b.expected)

    def ops(self) -> Iterator[Change]:
        matching = self._matching
        moved_away = set(matching.moved.values())
        next_i = next_j = 0
        for i, j in (*matching.pairs, (len(self._a.ops), len(self._b.ops))):
            for index in range(next_i, i):
                if index not in moved_away:
                    yield self._whole_op("removed", matching.a, index, index, None)
            for index in range(next_j, j):
                if (source := matching.moved.get(index)) is not None:
                    self._op_details(source, index)  # There are none, but this pairs its constants.
                yield self._whole_op("added" if source is None else "moved", matching.b, index, source, index)
            if i < len(self._a.ops) and not matching.is_unchanged(i, j) and (details := self._op_details(i, j)):
                op = self._b.ops[j]
                text = f"{op.name}: {'; '.join(map(str, details))}" + (f"    # {op.origin}" if op.origin else "")
                yield Change("changed", "op", op.name, text, i, j, details)
            next_i, next_j = i + 1, j + 1

    def constants(self, progress: Progress | None) -> Iterator[Change]:
        self._matching.pair_unread_constants()
        pairs = self._matching.constants
        for done, (old, new) in enumerate(pairs, 1):
            before, after = self._a.constants[old], self._b.constants[new]
            renamed = old != new and not (is_numbered(old) and is_numbered(new))
            details = (*([Detail("name", old, new)] if renamed else []), *_retyped(before.ir, after.ir))
            if (delta := _delta(before, after)) or details:
                text = "; ".join(map(str, (*details, delta) if delta else details))
                yield Change("changed", "constant", new, text, details=details, delta=delta)
            if progress:
                progress(done, len(pairs))
        yield from self._unpaired_constants("removed", self._matching.a, {old for old, _ in pairs})
        yield from self._unpaired_constants("added", self._matching.b, {new for _, new in pairs})

    def _unpaired_constants(self, kind: Kind, side: Side, paired: set[str]) -> Iterator[Change]:
        for name, constant in side.graph.constants.items():
            if name not in paired and (side, constant.ir.id) not in self._shown:
                yield Change(kind, "constant", name, str(constant.ir))

    def _ports(self, subject: Subject, a: Mapping[str, TensorIr], b: Mapping[str, TensorIr]) -> Iterator[Change]:
        pairs = paired_names(a, b)
        kept = set(pairs.values())
        yield from (Change("removed", subject, name, str(a[name])) for name in a if name not in pairs)
        yield from (Change("added", subject, name, str(b[name])) for name in b if name not in kept)
        for old, new in pairs.items():
            details = (
                *([Detail("name", old, new)] if old != new else []),
                *_retyped(a[old], b[new]),
                *self._operand_details("source", a[old], b[new]),
            )
            if details:
                yield Change("changed", subject, new, "; ".join(map(str, details)), details=details)
        if list(pairs.values()) != (order := [name for name in b if name in kept]):
            detail = Detail(f"order of {subject}s", f"({', '.join(pairs)})", f"({', '.join(order)})")
            yield Change("changed", "graph", "", str(detail), details=(detail,))

    def _whole_op(self, kind: Kind, side: Side, index: int, i: int | None, j: int | None) -> Change:
        op = side.graph.ops[index]
        self._shown.update((side, tensor.id) for tensor in op.inputs)
        return Change(kind, "op", op.name, self._printer(side).line(op), i, j)

    def _op_details(self, i: int, j: int) -> tuple[Detail, ...]:
        old, new = fields_of(self._a.ops[i]), fields_of(self._b.ops[j])
        details: list[Detail] = []
        for field, (role, _) in (old | new).items():
            before, after = (fields[field][1] if field in fields else None for fields in (old, new))
            if role in READS:
                details += self._operand_details(field, before, after)
            elif role in WRITES:
                details += [Detail(field, x, y) for x, y in [(_types(before), _types(after))] if x != y]
            elif role is Role.OPTION and repr(before) != repr(after):
                details.append(Detail(field, str(before), str(after)))
        return tuple(details)

    def _operand_details(self, field: str, before: Any, after: Any) -> list[Detail]:
        if isinstance(before, tuple) and isinstance(after, tuple) and len(before) == len(after):
            pairs = enumerate(zip(before, after, strict=True))
            return [detail for slot, pair in pairs for detail in self._operand_details(f"{field}[{slot}]", *pair)]
        if isinstance(before, TensorIr) and isinstance(after, TensorIr):
            if self._matching.same_source(before, after):
                return []
        elif before == after:
            return []
        return [Detail(field, self._operand(self._matching.a, before), self._operand(self._matching.b, after))]

    def _operand(self, side: Side, value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(self._operand(side, item) for item in value)}]"
        if not isinstance(value, TensorIr):
            return str(value)
        self._shown.add((side, value.id))
        name: str = self._printer(side).name(value)
        return f"{name} ({side.graph.ops[side.producers[value.id][0]].name})" if value.id in side.producers else name


def _one_sided(subject: Subject, a: Mapping[str, object], b: Mapping[str, object]) -> Iterator[Change]:
    yield from (Change("removed", subject, name, str(a[name])) for name in a if name not in b)
    yield from (Change("added", subject, name, str(b[name])) for name in b if name not in a)


def _range(dim: Dim) -> str:
    return described(dim).removeprefix(f"{dim} (").removesuffix(")")


def _values(
    subject: Subject, names: Mapping[str, str], a: Mapping[str, Constant], b: Mapping[str, Constant]
) -> Iterator[Change]:
    for old, new in names.items():
        if old in a and new in b and (delta := _delta(a[old], b[new])):
            yield Change("changed", subject, new, str(delta), delta=delta)


def _types(value: Any) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)


def _retyped(before: TensorIr, after: TensorIr) -> list[Detail]:
    return [Detail("type", str(before), str(after))] if str(before) != str(after) else []


def _delta(before: Constant, after: Constant) -> Delta | None:
    return delta_of(before.numpy(), after.numpy()) if before.shape == after.shape else None
