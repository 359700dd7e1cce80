"""What the page can colour the ops by: a route, a profile or a comparison."""

import math
from collections.abc import Iterable
from typing import Any

import attrs

import ir
from ir.readings import defining_ops
from ir.text import format_bytes, printable
from router.concrete import at_sizes_of
from router.errors import CaptureError
from router.tools.comparison import Comparison, Finding
from router.tools.profile import Profile
from router.tools.streams import Row, StreamComparison
from router.tools.streams.report import Cause
from runners.routing.explanation import Explanation, Placement


def overlays(
    graph: ir.Graph,
    routing: Explanation | None,
    profile: Profile | None,
    comparison: Comparison | StreamComparison | None,
) -> dict[str, Any]:
    data: dict[str, object] = {}
    if routing is not None:
        _check(graph, "routing", len(routing) == len(graph.ops), ((row.index, row.op.name) for row in routing))
        data["routing"] = [_placement(row) for row in routing]
    if profile is not None:
        _check(graph, "profile", True, ((row.index, row.op.name) for row in profile.ops))
        seconds = {row.index: row.seconds for row in profile.ops}
        data["seconds"] = [seconds.get(index) for index in range(len(graph.ops))]
    if isinstance(comparison, Comparison):
        data |= _between_runners(graph, comparison)
    elif comparison is not None:
        data |= _between_streams(graph, comparison)
    return data


def _between_runners(graph: ir.Graph, report: Comparison) -> dict[str, object]:
    _check(graph, "comparison", len(report.errors) == len(graph.ops), enumerate(op.name for op in report.graph.ops))
    findings = {index: _finding_text(found) for found in report.findings for index in found.indices}
    points = [_point(index, index in findings, out=error) for index, error in enumerate(report.errors)]
    points = [point for point in points if point["out"] is not None]
    verdict = str(report).splitlines()[0]
    if first := report.first:
        verdict = f"{' and '.join(report.runners)} differ, first at op #{first.index}."
    return _comparison(report.ok, [verdict, report.description], points, findings)


def _between_streams(graph: ir.Graph, report: StreamComparison) -> dict[str, object]:
    is_first = graph is report.a or (graph is not report.b and _is_at_some_sizes(report.a, graph))
    own = report.a if is_first else report.b
    _check(graph, "comparison", len(own.ops) == len(graph.ops), enumerate(op.name for op in own.ops))
    points, first = [], report.first
    findings = {(first.a_index if is_first else first.b_index): _row_text(first, "first")} if first else {}
    for row in report.rows:
        index, other, op = (row.a_index, row.b_index, row.b) if is_first else (row.b_index, row.a_index, row.a)
        against = printable(f"{op.name}, op #{other} of the {'second' if is_first else 'first'} stream")
        points.append(_point(index, row.blamed, row.error_out, row.error_in, row.limit) | {"against": against})
        if row.blamed:
            findings.setdefault(index, _row_text(row, "also"))
    # The detail of any other cause quotes values. The indented lines list ops, which the page draws.
    rows = [row if row.cause is Cause.SETTINGS else attrs.evolve(row, detail="") for row in report.rows]
    lines = [line for line in str(attrs.evolve(report, rows=rows)).splitlines() if not line.startswith(" ")]
    return _comparison(report.ok, lines, points, findings)


def _is_at_some_sizes(compared: ir.Graph, graph: ir.Graph) -> bool:
    """Whether `compared` has the ops of `graph`, with numbers for its named sizes."""
    try:
        graph = at_sizes_of(graph, compared.inputs)
        found = {op.out.id: op.size for op in compared.ops if isinstance(op, ir.AsSizeOpIr)}
        sizes = {name: found.get(op.out.id, 0) for name, op in defining_ops(graph.ops, graph.dims).items()}
        return (graph.with_sizes(**sizes) if sizes else graph).ops == compared.ops
    except CaptureError:
        return False


def _comparison(
    ok: bool, lines: Iterable[str], points: list[dict[str, object]], findings: dict[int, str]
) -> dict[str, object]:
    """The first of `lines` is the verdict, and the page opens on the first of `findings`."""
    verdict, *notes = map(printable, lines)
    summary = {"ok": ok, "verdict": verdict, "notes": notes}
    return {"comparison": summary, "errors": points, "findings": list(findings.items())}


def _point(
    index: int, blamed: bool, out: float | None, entering: float | None = None, limit: float | None = None
) -> dict[str, object]:
    return {"index": index, "blamed": bool(blamed), "in": _error(entering), "out": _error(out), "limit": _error(limit)}


def _check(graph: ir.Graph, argument: str, same_length: bool, names: Iterable[tuple[int, str]]) -> None:
    """Colours from another graph would blame the wrong ops."""
    known = set(enumerate(op.name for op in graph.ops))
    if not (same_length and known.issuperset(names)):
        raise ir.InvalidOpError(f"view: the {argument} is of another graph than this one, of {len(graph.ops):,} ops")


def _placement(row: Placement) -> dict[str, object]:
    return {
        "runner": printable(row.runner or "no runner"),
        "why": printable("; ".join([row.reason, *(f"{name} declines: {why}" for name, why in row.declined.items())])),
        "moved": format_bytes(row.bytes_moved) if row.bytes_moved else "",
    }


def _finding_text(finding: Finding) -> str:
    """Why an op is marked. The page holds no values, so this omits the worst element and error messages."""
    if finding.mismatch is None:
        runner = printable(finding.failed or "one of them")
        return f"The runners differ here: {runner} failed. To see its message, run opstream compare."
    nearer = f" Nearer to an f64 run: {finding.nearer}." if finding.nearer else ""
    return printable(f"The runners differ here: {finding.cause or 'the error is past the tolerance'}.{nearer}")


def _row_text(row: Row, when: str) -> str:
    errors = f"The error is {row.error_in:.2g} going in, and {row.error_out:.2g} coming out."
    return f"The streams {when} part here. {errors}"


def _error(error: float | None) -> float | str | None:
    """JSON has no infinity, but JavaScript reads this word as one."""
    if error is None:
        return None
    return float(error) if math.isfinite(error) else "Infinity"
