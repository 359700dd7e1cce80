"""What a graph holds and what it costs, found without running it or reading its weights."""

from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

import ir
from ir.cost import peak_bytes
from ir.unknown import StandIn
from router.tools.selection import origin_of, select_ops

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
    step_count: int
    backward_count: int
    stored_count: int
    stored_bytes: int
    stand_ins: Mapping[str, int]

    @property
    def op_count(self) -> int:
        return sum(total.count for total in self.totals)

    @property
    def flops(self) -> int:
        return sum(total.flops for total in self.totals)


def summarize(
    graph: ir.Graph,
    *,
    names: Sequence[str] = (),
    scopes: Sequence[str] = (),
    step: int | None = None,
    backward: bool | None = None,
) -> Summary:
    """Sum up `graph`.

    The keywords choose the ops to count, as for `select_ops`. Inputs, outputs, constants, stored values and peak
    memory are always those of the whole graph.
    """
    ops = [op for _, op in select_ops(graph, names=names, scopes=scopes, step=step, backward=backward)]
    stored = {value.ir.id: value.nbytes for value in (*graph.expected.values(), *graph.stored.values())}
    counts: Counter[str] = Counter()
    flops: Counter[str] = Counter()
    for op in ops:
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
        step_count=len({origin_of(op).step for op in ops} - {0}),
        backward_count=sum(origin_of(op).backward for op in ops),
        stored_count=len(stored),
        stored_bytes=sum(stored.values()),
        stand_ins=dict(Counter(op.name for op in ops if isinstance(op, StandIn)).most_common()),
    )


def origin_json(op: ir.OpIr) -> dict[str, object] | None:
    """``backward`` and ``step`` are there only if they are set."""
    return attrs.asdict(op.origin, filter=lambda field, value: bool(field.eq or value)) if op.origin else None
