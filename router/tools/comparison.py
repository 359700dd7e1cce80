"""What a comparison of two runners, or of a runner with a recording, found."""

from collections.abc import Mapping, Sequence

import attrs

from ir import Graph, OpIr
from ir.text import Printer, printable
from router.listing import abridged
from router.tools.mismatch import Mismatch


@attrs.frozen
class Finding:
    """An op on which the runners disagree, or a few that one of them gets wrong only together.

    Attributes:
        index: The op's position in the graph; of several, the last one's.
        indices: The positions of all of them.
        mismatch: The worst element, and the tolerance that would pass. None if a runner failed.
        nearer: The runner whose result is nearer to an f64 run, if one is.
        cause: More detail: a runner's error, or which runner's replay is wrong.
        failed: The runner that failed, if one did.
    """

    index: int
    op: OpIr
    indices: tuple[int, ...]
    mismatch: Mismatch | None
    nearer: str | None = None
    cause: str | None = None
    failed: str | None = None


@attrs.frozen(repr=False)
class Comparison:
    """What ``compare`` found. It prints as a report.

    Attributes:
        errors: For each op, the largest difference, relative to the largest magnitude. None if it was not compared.
        skipped: By position, the ops that a runner does not support, with the reason.
        drift: For each output, how far apart the two replays of the whole graph are. Rounding errors add up, so
            this does not affect ``ok``.
        reproducer: The first finding as a graph with its inputs and the right outputs, or None.
        description: One sentence on what was compared, and with what tolerance.
        stored_count: Against a recording, how many stored values were compared.
        unjudged: The names of those that are past the tolerance, but that rounding alone moves as much.
    """

    graph: Graph
    runners: tuple[str, str]
    findings: Sequence[Finding]
    errors: Sequence[float | None]
    skipped: Mapping[int, str]
    drift: Mapping[str, float]
    reproducer: Graph | None
    description: str = ""
    stored_count: int = 0
    unjudged: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def first(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> list[str]:
        both, ops = " and ".join(self.runners), self.graph.ops
        if first := self.first:
            printer = Printer(self.graph)
            lines = [f"{both} differ, first at op {first.index} of {len(ops)}:"]
            lines += [f"  {printer.numbered(index)}" for index in first.indices[-20:]]
            lines += [f"Cause: {first.cause}"] if first.cause else []
            lines += [f"Worst element: {first.mismatch}"] if first.mismatch else []
            lines += [f"Nearer to an f64 run: {first.nearer}"] if first.nearer else []
            if later := [f"#{finding.index} ({finding.op.name})" for finding in self.findings[1:]]:
                lines.append(f"{len(later)} later ops differ too: {abridged(later, 8)}")
        elif self.stored_count:
            matching = f"{self.stored_count - len(self.unjudged):,} of" if self.unjudged else "All"
            lines = [f"{matching} {self.stored_count:,} recorded values match."]
        else:
            worst = max(filter(None, self.errors), default=0)
            lines = [
                f"{both} agree on {len(ops) - len(self.skipped)} of {len(ops)} ops; the largest error is {worst:.2g}."
            ]
        if self.unjudged:
            names = abridged(dict.fromkeys(self.unjudged), 3)
            lines.append(f"{len(self.unjudged):,} cannot be judged, since rounding alone moves them as much: {names}")
        if self.drift:
            lines.append(f"Over the whole graph, the outputs drift apart by {max(self.drift.values()):.2g}.")
        lines += [f"Not compared, op {index}: {reason}" for index, reason in list(self.skipped.items())[:8]]
        return lines + [f"Not compared: {len(self.skipped) - 8} more ops"] * (len(self.skipped) > 8)
