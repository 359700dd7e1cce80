"""Says where each op of a graph would run, and why."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from ir import Graph, OpIr
from ir.passes.liveness import without_dead_ops
from ir.text import aligned, format_bytes, printable
from runners.routing.hoisting import hoist_constant_ops
from runners.routing.placement import Placer
from runners.runner import Runner


@attrs.frozen
class Placement:
    """Where one op goes.

    Attributes:
        runner: Its name, or None if no runner takes the op.
        declined: Each runner that would not run it undecomposed, with its reason.
        bytes_moved: The bytes that are transferred to it from other runners, on each replay.
    """

    index: int
    op: OpIr
    runner: str | None
    reason: str
    declined: Mapping[str, str]
    bytes_moved: int


@attrs.frozen(repr=False)
class Explanation:
    """A ``Placement`` for each op of a graph. It prints as a table."""

    rows: Sequence[Placement]

    def __iter__(self) -> Iterator[Placement]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Placement:
        return self.rows[index]

    @property
    def bytes_moved(self) -> int:
        return sum(row.bytes_moved for row in self.rows)

    def to_json(self) -> list[dict[str, Any]]:
        """The rows as plain data, with each op as its name."""
        return [attrs.asdict(row, recurse=False) | {"op": row.op.name} for row in self.rows]

    def __repr__(self) -> str:
        table = [("#", "op", "runner", "moved", "why")]
        for row in self.rows:
            why = "; ".join([row.reason, *(f"{name} declines: {reason}" for name, reason in row.declined.items())])
            moved = format_bytes(row.bytes_moved) if row.bytes_moved else "-"
            table.append((str(row.index), row.op.name, printable(row.runner or "-"), moved, why))
        counts = collections.Counter(line[2] for line in table[1:] if line[2] != "-")
        totals = [f"{count} on {runner}" for runner, count in counts.items()]
        return "\n".join(
            [*aligned(table), ", ".join([*totals, f"{format_bytes(self.bytes_moved)} moved on each replay"])]
        )


def explain(graph: Graph, placer: Placer) -> Explanation:
    live = set(map(id, without_dead_ops(graph.ops, [tensor.id for tensor in graph.outputs.values()])))
    decisions = [placer.place(op) for op in graph.ops]
    steps = [
        decision.placed(op) if decision.runner and id(op) in live else ()
        for op, decision in zip(graph.ops, decisions, strict=True)
    ]
    constants = {constant.ir.id for constant in graph.constants.values()}
    hoist_constant_ops([step for placed in steps for step in placed], constants)

    copies: dict[int, set[Runner]] = {}
    rows = []
    for index, (op, decision, placed) in enumerate(zip(graph.ops, decisions, steps, strict=True)):
        moved = 0
        for step, runner in placed:
            for tensor in step.inputs:
                if tensor.id in copies and tensor.id not in constants and runner not in copies[tensor.id]:
                    copies[tensor.id].add(runner)
                    moved += tensor.nbytes
            copies.update({tensor.id: {runner} for tensor in step.outputs})
        reason = decision.reason if id(op) in live else f"{decision.reason}, but no output needs it"
        name = decision.runner.name if decision.runner else None
        rows.append(Placement(index, op, name, reason, dict(decision.declined), moved))
    return Explanation(rows)
