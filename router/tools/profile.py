"""Where a graph's time and memory go."""

import contextlib
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from ir import Graph, InvalidOpError, OpIr, verify
from ir.cost import live_bytes, peak_bytes
from ir.files import atomic_write
from ir.graph import check_graph
from ir.text import format_bytes, format_seconds, printable
from router.tools.inputs import complete_inputs
from router.tools.measuring import measured
from router.tools.selection import scope_paths
from router.tools.stepping import Progress, check_progress
from router.tools.summary import origin_json
from router.tools.timing import Timer
from router.tools.trace import chrome_trace
from runners.routing.runner import RoutingRunner
from runners.specs import RunnerLike

__all__ = ["GroupProfile", "OpProfile", "Profile", "profile"]

REPEATS = 5


@attrs.frozen
class OpProfile:
    """One op, run by itself.

    Attributes:
        seconds: The median over the repeats.
        output_bytes: The size of its results.
        live_bytes: The size of the graph's inputs and of all results that are held while it runs, its own among them.
    """

    index: int
    op: OpIr
    runner: str
    seconds: float
    flops: int
    output_bytes: int
    live_bytes: int

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def scope(self) -> str:
        return self.op.origin.scope if self.op.origin else ""

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0


@attrs.frozen
class GroupProfile:
    """Several ops, added up. ``live_bytes`` is the most that any of them has."""

    name: str
    count: int
    seconds: float
    flops: int
    output_bytes: int
    live_bytes: int

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0


@attrs.frozen(repr=False)
class Profile:
    """What ``profile`` measured.

    Attributes:
        ops: One for each op of the graph, in its order.
        scopes: Each scope by path, including its nested scopes, which come just after it.
        kinds: The ops of each name, the slowest first.
        replay_seconds: The median time of the whole graph as the runner optimises it.
        peak_bytes: The most bytes of inputs and results that are held at once.
    """

    runner: str
    repeats: int
    ops: Sequence[OpProfile]
    scopes: Mapping[str, GroupProfile]
    kinds: Mapping[str, GroupProfile]
    replay_seconds: float
    peak_bytes: int
    constant_bytes: int

    @property
    def seconds(self) -> float:
        """The ops' times, added up."""
        return sum(row.seconds for row in self.ops)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, which Perfetto opens."""
        with atomic_write(path) as file:
            file.write(chrome_trace(self))

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False) | {
            "seconds": self.seconds,
            "ops": [_plain(row) | {"name": row.name, "origin": origin_json(row.op)} for row in self.ops],
            "scopes": list(map(_plain, self.scopes.values())),
            "kinds": list(map(_plain, self.kinds.values())),
        }

    def __repr__(self) -> str:
        return printable(
            f"<Profile on {self.runner}: {len(self.ops):,} ops take {format_seconds(self.seconds)} one by one and "
            f"{format_seconds(self.replay_seconds)} as a replay; peak memory {format_bytes(self.peak_bytes)}>"
        )


def profile(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    runner: RunnerLike = "numpy",
    *,
    routes: Mapping[Any, RunnerLike] | None = None,
    strict: bool = False,
    repeats: int = REPEATS,
    progress: Progress | None = None,
) -> Profile:
    """Times each op of ``graph`` where it runs, and then the whole optimised replay.

    Args:
        inputs: Arrays by name. Those that are missing are random, from a fixed seed.
        runner: As for ``Client``, and so are ``routes`` and ``strict``.
        repeats: How many runs each median is taken over. One more comes first, to warm up.
        progress: Called with the number of ops that have run, and their total.
    """
    check_graph("profile", graph)
    check_progress(progress)
    if not isinstance(repeats, int) or repeats < 1:
        raise InvalidOpError(f"repeats must be a whole number above 0, not {repeats!r}")
    verify(graph)
    graph = measured(graph, inputs)
    routing = RoutingRunner(runner, routes, strict=strict)
    arrays = complete_inputs(graph, inputs, local_runs=int(routing.in_process), device_memory=routing.device_memory)
    routing.placer.check(graph)
    runs, done = repeats + 1, 0

    def watched(times: Iterable[float], ops_each: int) -> list[float]:
        nonlocal done
        found = []
        for seconds in times:
            found.append(seconds)
            done += ops_each
            if progress:
                progress(done, 2 * runs * len(graph.ops))
        return found

    with contextlib.closing(routing.open()) as session:
        timer = Timer(session, graph, arrays)
        passes = [watched(timer.each_op(), 1) for _ in range(runs)]
        replays = watched(timer.replays(runs), len(graph.ops))

    medians = map(statistics.median, zip(*passes[1:], strict=True))
    rows = []
    for index, (op, seconds, live) in enumerate(zip(graph.ops, medians, live_bytes(graph), strict=True)):
        place = routing.placer.place(op).runner or routing
        rows.append(OpProfile(index, op, place.name, seconds, op.flops, sum(out.nbytes for out in op.outputs), live))
    kinds = sorted(_groups(rows, lambda row: [row.name]).values(), key=lambda group: -group.seconds)
    return Profile(
        runner=routing.name,
        repeats=repeats,
        ops=tuple(rows),
        scopes=_as_tree(_groups(rows, lambda row: scope_paths(row.scope))),
        kinds={group.name: group for group in kinds},
        replay_seconds=statistics.median(replays[1:]),
        peak_bytes=peak_bytes(graph),
        constant_bytes=sum(constant.nbytes for constant in graph.constants.values()),
    )


def _groups(rows: Iterable[OpProfile], names: Callable[[OpProfile], Iterable[str]]) -> dict[str, GroupProfile]:
    members: dict[str, list[OpProfile]] = {}
    for row in rows:
        for name in names(row):
            members.setdefault(name, []).append(row)
    return {
        name: GroupProfile(
            name,
            count=len(group),
            seconds=sum(row.seconds for row in group),
            flops=sum(row.flops for row in group),
            output_bytes=sum(row.output_bytes for row in group),
            live_bytes=max(row.live_bytes for row in group),
        )
        for name, group in members.items()
    }


def _as_tree(scopes: dict[str, GroupProfile]) -> dict[str, GroupProfile]:
    """Keeps a scope's children together, even if the program left it and came back."""
    ranks = {path: rank for rank, path in enumerate(scopes)}
    return {path: scopes[path] for path in sorted(scopes, key=lambda path: [ranks[p] for p in scope_paths(path)])}


def _plain(row: OpProfile | GroupProfile) -> dict[str, Any]:
    fields = attrs.asdict(row, recurse=False, filter=lambda field, _: field.name != "op")
    return fields | {"flops_per_second": row.flops_per_second}
