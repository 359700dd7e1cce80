"""What tuning measured, and how that is told."""

import collections
from collections.abc import Iterator, Mapping

import attrs

from ir.text import aligned, format_bytes, format_seconds
from router.listing import abridged
from router.tools.tuning.costs import Link
from router.tools.tuning.routes import Routes

_MAX_ROUTES = 12
_SHARED_MEMORY = 2e11
"""No copy is this many bytes a second."""


@attrs.frozen
class WrongOp:
    runner: str
    index: int
    op: str
    problem: str


@attrs.frozen(kw_only=True)
class Measurements:
    """A time is that of one replay, from arrays in to arrays out.

    Attributes:
        seconds: The time with the chosen routes.
        gain: The time of the fastest sound runner alone, divided by that. None if none is sound.
        split: How many ops each runner has.
        bytes_moved: The bytes that cross between runners on each replay.
        routes_digest: Of the routes that those four hold for.
        unchecked: How many ops a runner was not checked on, for lack of time. It gets none of them.
        splits: The time of each split that was raced.
        dropped_splits: Why others were not.
    """

    tuning_seconds: float
    seconds: float
    gain: float | None
    split: dict[str, int]
    bytes_moved: int
    routes_digest: str
    alone: dict[str, float]
    links: dict[str, Link]
    left_out: dict[str, str]
    wrong: list[WrongOp]
    unchecked: dict[str, int]
    splits: list[float]
    dropped_splits: list[str]


def report_lines(routes: Routes, sizes: Mapping[str, int], found: Measurements | None) -> Iterator[str]:
    at = f", at {', '.join(f'{name}={size}' for name, size in sizes.items())}" if sizes else ""
    took = f", tuned in {format_seconds(found.tuning_seconds)}" if found else ""
    yield f"Routes for {routes.graph}{at}{took}."
    if found:
        rows = [(name, format_seconds(time), *_link(found.links.get(name))) for name, time in found.alone.items()]
        yield from ["", *aligned([("runner", "alone", "round trip", "bandwidth"), *rows]), ""]
        yield from _problems(found)
        if found.routes_digest == routes.digest:
            yield from _choice(routes, found)
            return
        yield "These routes have been edited, so their time is not known:"
    yield from _listed(routes)


def _listed(routes: Routes) -> Iterator[str]:
    shown, more = list(routes.rules.items())[:_MAX_ROUTES], len(routes.rules) - _MAX_ROUTES
    shown += [("...", f"{more:,} more routes")] * (more > 0) + [("the rest", routes.default)]
    yield from (f"  {line}" for line in aligned(shown))


def _link(link: Link | None) -> tuple[str, str]:
    if link is None:
        return "-", "-"
    speed = "no copy" if link.bandwidth > _SHARED_MEMORY else f"{format_bytes(round(link.bandwidth))}/s"
    return format_seconds(link.latency), speed


def _problems(found: Measurements) -> Iterator[str]:
    yield from (f"Left out: {name}: {reason}" for name, reason in found.left_out.items())
    by_runner = collections.defaultdict(list)
    for wrong in found.wrong:
        by_runner[wrong.runner].append(wrong)
    for name, ops in by_runner.items():
        listed = abridged([f"#{wrong.index} ({wrong.op})" for wrong in ops], 8)
        yield f"Wrong: {name} gives a wrong result for {listed}, and never gets {'them' if ops[1:] else 'it'}."
        yield f"  #{ops[0].index}: {ops[0].problem}"
    for name, count in found.unchecked.items():
        yield f"Not checked: {count:,} ops on {name}, which would gain nothing there, and stay off it."
    yield from (f"A split was dropped: {reason}" for reason in found.dropped_splits)


def _choice(routes: Routes, found: Measurements) -> Iterator[str]:
    time = format_seconds(found.seconds)
    moved = f"{format_bytes(found.bytes_moved)} cross between runners on each replay"
    if not routes.rules:
        rest = sum(count for name, count in found.split.items() if name != routes.default)
        fallback = f" {rest:,} ops that it declines fall back to numpy, and {moved}." * bool(rest)
        others = f"the best split takes {format_seconds(min(found.splits))}" if found.splits else "none was promising"
        yield f"Chosen: {routes.default} alone, in {time}.{fallback} No split is a clear gain: {others}."
        return
    shares = ", ".join(f"{count:,} ops on {name}" for name, count in found.split.items())
    gain = f"a gain of {found.gain:.2f}x on the best runner alone" if found.gain else "where no runner alone is sound"
    yield f"Chosen: {shares}, in {time}, {gain}. {moved}."
    yield from _listed(routes)
