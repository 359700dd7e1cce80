"""What a graph holds and what it costs, found without running it or reading its weights."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

import ir
from ir.cost import peak_bytes
from ir.dim import UndecidedError, recording
from ir.graph_data import all_dims
from ir.state import with_explicit_state
from ir.unknown import StandIn
from router.tools.selection import origin_of, select_ops

__all__ = ["OpTotal", "Summary", "summarize"]

_MAX_EXPRESSION = 100  # Characters. A longer cost tells a reader nothing.


@attrs.frozen
class OpTotal:
    """All the ops of one name, added up. With named sizes, `flops` is an expression, or None if it has none."""

    name: str
    count: int
    flops: int | None


@attrs.frozen
class Summary:
    """A graph in figures. `totals` has the costliest kind of op first, or with named sizes the commonest.

    Attributes:
        constant_count: Without the start values of the state, and so is `constant_bytes`.
        peak_bytes: None if the graph has named sizes.
    """

    inputs: Mapping[str, ir.TensorIr]
    outputs: Mapping[str, ir.TensorIr]
    totals: tuple[OpTotal, ...]
    constant_count: int
    constant_bytes: int
    peak_bytes: int | None
    step_count: int
    backward_count: int
    stored_count: int
    stored_bytes: int
    stand_ins: Mapping[str, int]

    @property
    def op_count(self) -> int:
        return sum(total.count for total in self.totals)

    @property
    def flops(self) -> int | None:
        return _total(total.flops for total in self.totals)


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
    kinds: dict[str, list[ir.OpIr]] = {}
    for op in ops:
        kinds.setdefault(op.name, []).append(op)
    totals = (OpTotal(name, len(some), _total(map(flops_of, some))) for name, some in kinds.items())
    constants, dims = [value.ir for name, value in graph.constants.items() if name not in graph.state], all_dims(graph)
    return Summary(
        inputs=dict(graph.inputs),
        outputs=dict(graph.outputs),
        totals=tuple(sorted(totals, key=lambda total: (0 if dims else -(total.flops or 0), -total.count, total.name))),
        constant_count=len(constants),
        constant_bytes=sum(tensor.nbytes for tensor in constants),
        peak_bytes=None if dims else peak_bytes(with_explicit_state(graph)),
        step_count=len({origin_of(op).step for op in ops} - {0}),
        backward_count=sum(origin_of(op).backward for op in ops),
        stored_count=len(stored),
        stored_bytes=sum(stored.values()),
        stand_ins=dict(Counter(op.name for op in ops if isinstance(op, StandIn)).most_common()),
    )


def flops_of(op: ir.OpIr) -> int | None:
    """None if named sizes leave them without an expression, as a logarithm does."""
    try:
        with recording():
            return op.flops
    except (ir.InvalidOpError, UndecidedError):
        return None


def _total(costs: Iterable[int | None]) -> int | None:
    listed = list(costs)
    known = [cost for cost in listed if cost is not None]
    try:
        return sum(known) if len(known) == len(listed) else None
    except ir.InvalidOpError:
        return None


def format_cost(cost: int | None, format_number: Callable[[int], str]) -> str:
    """A number or a short expression, or else that the cost varies."""
    if type(cost) is int:
        return format_number(cost)
    return "varies" if cost is None or len(str(cost)) > _MAX_EXPRESSION else str(cost)


def origin_json(op: ir.OpIr) -> dict[str, object] | None:
    """``backward`` and ``step`` are there only if they are set."""
    if op.origin is None:
        return None
    values = {field: getattr(op.origin, field.name) for field in attrs.fields(ir.Origin)}  # A subclass has more.
    return {field.name: value for field, value in values.items() if field.eq or value}
