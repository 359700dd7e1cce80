"""Compares two streams, and puts each step that it measured in the user's terms."""

from collections.abc import Mapping, Sequence
from typing import Any

from ir import DType, Graph
from ir.graph import check_graph
from ir.passes.liveness import without_dead_ops
from router.client import Client
from router.concrete import concrete
from router.tools.measuring import measured
from router.tools.mismatch import Tolerance
from router.tools.selection import scope_paths
from router.tools.stepping import Progress, check_progress
from router.tools.streams.blame import Judge, Step, rounding_limit
from router.tools.streams.data import DataCheck
from router.tools.streams.distance import epsilon_of
from router.tools.streams.inputs import at_shared_sizes, shared_inputs
from router.tools.streams.lockstep import Lockstep
from router.tools.streams.pairing import Pairing
from router.tools.streams.report import Coverage, Row, StreamComparison
from router.tools.streams.stream import Stream, is_view, module_of
from runners.specs import RunnerLike


def compare_streams(
    a: Graph,
    b: Graph,
    inputs: Mapping[str, Any] | None = None,
    *,
    runner: RunnerLike = "numpy",
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> StreamComparison:
    """Finds the first step at which two streams make different results of the same values.

    They need not have the same ops or dtypes. Stored values are used where there are any, and ``runner`` computes the
    rest. A step may make an error of ``atol + rtol * m``, where the error and ``m``, the size of its result, are root
    mean squares. By default ``rtol`` is what rounding to the coarser dtype explains.

    Args:
        inputs: By the names of either stream. One that is not given is the other stream's data if that is a
            recording, and otherwise random, from ``seed``.
    """
    check_graph("compare_streams", a)
    check_graph("compare_streams", b)
    check_progress(progress)
    a, b = map(concrete, at_shared_sizes(a, b, inputs))
    tolerance, streams = Tolerance(rtol, atol), (Stream(a), Stream(b))
    dtypes = list(map(_coarsest, streams))
    epsilon = max(map(epsilon_of, dtypes))
    with Client(runner) as client:
        arrays, random = shared_inputs(*streams, inputs, seed, client)
        if a.data_dims or b.data_dims:
            a, b = map(measured, (a, b), arrays)
            streams = Stream(a), Stream(b)
        pairing = Pairing(*streams)
        data = DataCheck(streams, arrays, client, tolerance, epsilon).run(pairing)
        lockstep = Lockstep(streams, arrays, pairing.pairs, client)
        judge = Judge(streams, lockstep, data, tolerance, epsilon)
        for pair, values, shadow in lockstep.values(progress):
            judge.judge(pair, values, shadow)
    modules = _Modules(streams)
    rows = sorted((_row(step, streams, modules) for step in judge.steps), key=lambda row: row.a_index)
    coverage = [_coverage(side, streams[side], judge.steps, pairing.lone_outputs[side]) for side in (0, 1)]
    drift = max((step.error_out for step in judge.steps if step.pair.is_result), default=None)
    limit = (
        f"rtol={rtol:g}"
        if rtol is not None
        else f"{rounding_limit(epsilon):.2g} (rounding in {max(dtypes, key=epsilon_of)})"
    )
    sides = (f"{name} ({dtype}, {len(one.ops):,} ops)" for name, dtype, one in zip("ab", dtypes, streams, strict=True))
    description = (
        f"Compared {len(rows):,} tensors of {' and '.join(sides)}; "
        f"a typical step may make a relative error of {limit}{f', plus atol={atol:g}' if atol else ''}."
    )
    return StreamComparison(a, b, rows, description, (coverage[0], coverage[1]), drift, tuple(random))


def _coarsest(stream: Stream) -> DType:
    return max({tensor.dtype for tensor in stream.results()}, key=lambda one: (epsilon_of(one), one), default=DType.F32)


class _Modules:
    """Names modules as the first stream does; or as the second does, if only that one comes from source code."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self.side = int(streams[1].has_lines and not streams[0].has_lines)
        self._known = {path for scope in set(map(module_of, streams[self.side].ops)) for path in scope_paths(scope)}
        # If the other stream has the same modules and more, those are modules that do nothing in this one.
        scopes = [{module_of(stream.ops[index]) for index in stream.computing} for stream in streams]
        if scopes[self.side] <= scopes[1 - self.side]:
            self._known |= scopes[1 - self.side]

    def enclosing(self, scope: str) -> str:
        """The innermost known module around a scope of the other stream."""
        return next((path for path in reversed(scope_paths(scope)) if path in self._known), "")


def _row(step: Step, streams: Sequence[Stream], modules: _Modules) -> Row:
    own = [[index for index in step.positions[side] if not is_view(streams[side].ops[index])] for side in (0, 1)]
    positions = [own[side] or step.positions[side] for side in (0, 1)]
    # A side without ops of its own is shown by the op that made its tensor.
    at = [
        (positions[side] or [streams[side].producers.get(step.pair.tensors[side].id, step.pair.ops[side])])[-1]
        for side in (0, 1)
    ]
    named, other = modules.side, 1 - modules.side
    if step.difference and step.is_blamed:
        at = list(step.difference.ops)
    scope = module_of(streams[named].ops[at[named]])
    if own[other] and not own[named] and (inner := modules.enclosing(module_of(streams[other].ops[at[other]]))):
        scope = inner
        if module_of(streams[named].ops[step.pair.ops[named]]) == scope:
            at[named] = step.pair.ops[named]
    if not step.is_blamed:
        limit = max(step.error_out, step.allowed + max(step.error_out - step.made, 0))
    elif step.agrees:  # Its data differs, however little that changes its result.
        limit = 0.0
    else:
        limit = step.allowed + max(0, step.error_out - step.made)
    return Row(
        scope,
        streams[0].ops[at[0]],
        streams[1].ops[at[1]],
        at[0],
        at[1],
        step.error_in,
        step.error_out,
        limit,
        step.is_blamed,
        step.made,
        step.cause if step.is_blamed else None,
        step.detail if step.is_blamed else "",
        tuple(positions[0]),
        tuple(positions[1]),
    )


def _coverage(side: int, stream: Stream, steps: Sequence[Step], lone_outputs: Sequence[str]) -> Coverage:
    compared = {index for step in steps for one in (step, *step.suspects) for index in one.positions[side]}
    # Unused results of a compared call, such as the statistics that a norm keeps for its gradient, do not count.
    calls = {str(stream.ops[index].origin) for index in compared if stream.ops[index].origin}
    used = set(map(id, without_dead_ops(stream.ops, [tensor.id for tensor in stream.graph.outputs.values()])))
    others = ((index, stream.ops[index]) for index in stream.computing if index not in compared)
    missed = tuple(index for index, op in others if id(op) in used or str(op.origin) not in calls)
    return Coverage(len(compared.intersection(stream.computing)), missed, tuple(lone_outputs))
