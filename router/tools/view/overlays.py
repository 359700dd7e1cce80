"""What the page can colour the ops by: for a route, a profile or a comparison, a list with an entry for each op."""

import math
from collections.abc import Iterable

import ir
from ir.text import format_bytes, printable
from router.tools.comparing import Comparison, Finding
from router.tools.profile import Profile
from runners.routing.explanation import Explanation, Placement


def overlays(
    graph: ir.Graph, routing: Explanation | None, profile: Profile | None, comparison: Comparison | None
) -> dict[str, object]:
    data: dict[str, object] = {}
    if routing is not None:
        _check(graph, "routing", len(routing) == len(graph.ops), ((row.index, row.op.name) for row in routing))
        data["routing"] = [_placement(row) for row in routing]
    if profile is not None:
        _check(graph, "profile", True, ((row.index, row.op.name) for row in profile.ops))
        seconds = {row.index: row.seconds for row in profile.ops}
        data["seconds"] = [seconds.get(index) for index in range(len(graph.ops))]
    if comparison is not None:
        compared = enumerate(op.name for op in comparison.graph.ops)
        _check(graph, "comparison", len(comparison.errors) == len(graph.ops), compared)
        data["errors"] = [_error(error) for error in comparison.errors]
        data["findings"] = [(index, _finding_text(found)) for found in comparison.findings for index in found.indices]
    return data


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


def _error(error: float | None) -> float | str | None:
    """JSON has no infinity, but JavaScript reads this word as one."""
    if error is None:
        return None
    return float(error) if math.isfinite(error) else "Infinity"
