"""What a graph holds and what it costs, found without running it or reading its weights."""

from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

import ir
from ir.cost import peak_bytes
from router.tools.selection import select_ops

__all__ = ["OpTotal", "Summary", "summarize"]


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


def origin_json(op: ir.OpIr) -> dict[str, object] | None:
    """``backward`` and ``step`` are there only if they are set."""
    return attrs.asdict(op.origin, filter=lambda field, value: field.eq or bool(value)) if op.origin else None
