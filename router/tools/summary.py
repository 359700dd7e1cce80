"""What a graph holds and what it costs, found without running it or reading its weights."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import attrs

import ir
from ir.cost import peak_bytes

__all__ = ["OpTotal", "Summary", "summarize"]

_NO_ORIGIN = ir.Origin("", 0)


@attrs.frozen
class OpTotal:
    """All the ops of one name, added up."""

    name: str
    count: int
    flops: int


@attrs.frozen
class Summary:
    """A graph in figures. `totals` has the costliest kind of op first."""

    inputs: Mapping[str, ir.TensorIr]
    outputs: Mapping[str, ir.TensorIr]
    totals: tuple[OpTotal, ...]
    constant_count: int
    constant_bytes: int
    peak_bytes: int

    @property
    def op_count(self) -> int:
        return sum(total.count for total in self.totals)

    @property
    def flops(self) -> int:
        return sum(total.flops for total in self.totals)


def summarize(graph: ir.Graph, *, names: Sequence[str] = (), scopes: Sequence[str] = ()) -> Summary:
    """Sum up `graph`.

    `names` and `scopes` are globs that choose the ops to count. Inputs, outputs, constants and peak memory are
    always those of the whole graph.
    """
    counts: Counter[str] = Counter()
    flops: Counter[str] = Counter()
    for _, op in select_ops(graph, names=names, scopes=scopes):
        counts[op.name] += 1
        flops[op.name] += op.flops
    totals = (OpTotal(name, count, flops[name]) for name, count in counts.items())
    return Summary(
        inputs=dict(graph.inputs),
        outputs=dict(graph.outputs),
        totals=tuple(sorted(totals, key=lambda total: (-total.flops, -total.count, total.name))),
        constant_count=len(graph.constants),
        constant_bytes=sum(constant.ir.nbytes for constant in graph.constants.values()),
        peak_bytes=peak_bytes(graph),
    )


def select_ops(
    graph: ir.Graph, *, names: Sequence[str] = (), scopes: Sequence[str] = ()
) -> Iterator[tuple[int, ir.OpIr]]:
    """Yield, with its index, each op that has one of `names` and lies in or under one of `scopes`.

    Both are lists of globs, and an empty list matches every op.
    """
    for index, op in enumerate(graph.ops):
        named = not names or any(fnmatchcase(op.name, glob) for glob in names)
        if named and (not scopes or any(map((op.origin or _NO_ORIGIN).in_scope, scopes))):
            yield index, op


def origin_json(op: ir.OpIr) -> dict[str, object] | None:
    """``backward`` and ``step`` are there only if they are set."""
    return attrs.asdict(op.origin, filter=lambda field, value: field.eq or bool(value)) if op.origin else None
