"""Finds a layer that a model or an exporter has spelled out as several ops, and puts the one op in their place."""

from collections.abc import Iterator, Sequence

import attrs

from ir.builder import Builder
from ir.dim import same
from ir.op import OpIr
from ir.passes.computation import Computation
from ir.passes.dataflow import Dataflow
from ir.passes.layers import activation, attention, norm
from ir.passes.liveness import without_dead_ops
from ir.passes.patterns import Match, Spelling
from ir.passes.subexpressions import eliminate_common_subexpressions
from ir.tensor import TensorIr

_SPELLINGS = (*activation.SPELLINGS, *attention.SPELLINGS, *norm.SPELLINGS)
_CORES = {kind for spelling in _SPELLINGS for kind in spelling.core.kinds}
_REACH = 6  # The most ops that follow a spelling's core.


def restore_layers(computation: Computation) -> Sequence[OpIr]:
    """Leaves a layer with a step that something else reads, or with an op that a user's kernel runs."""
    flow, replacements = Dataflow(computation), {}
    for op in computation.ops:
        if type(op) in _CORES and (steps := _replacement(op, flow)):
            replacements[steps[-1].outputs[0].id] = steps
    if not replacements:
        return computation.ops
    return without_dead_ops(list(_replaced(computation, replacements)), computation.outputs)


def _replacement(core: OpIr, flow: Dataflow) -> list[OpIr] | None:
    """The ops for the largest layer around ``core``. The last of them gives that layer's output."""
    for spelling in _SPELLINGS:
        for last, match in _matches(spelling, core, flow) if type(core) in spelling.core.kinds else ():
            build, out = Builder(last.origin), last.outputs[0]
            result = spelling.build(build, match)
            if result and same(result.shape, out.shape) and all(map(flow.target.is_built_in, (*match.ops, *build.ops))):
                return [*build.ops[:-1], _giving(build.ops[-1], out)]
    return None


def _giving(op: OpIr, out: TensorIr) -> OpIr:
    return op.rewired(lambda tensor: out if tensor is op.outputs[0] else tensor)


def _matches(spelling: Spelling, core: OpIr, flow: Dataflow) -> Iterator[tuple[OpIr, Match]]:
    """Each match whose steps nothing else reads, with its last op. The last reader of a step leads towards that."""
    start = Match(flow, core.outputs[0].dtype)
    takes_dtype = start.dtype.is_float and (spelling.in_half or not start.dtype.is_half)
    if not takes_dtype or not any(spelling.core.matches(core.outputs[0], start)):
        return
    path = [core]
    while len(path) <= _REACH and path[-1].outputs and (readers := flow.readers(path[-1])):
        path.append(readers[-1])
    for last in reversed(path):
        for match in spelling.whole.matches(last.outputs[0], start) if type(last) in spelling.whole.kinds else ():
            if any(op is core for op in match.ops) and all(flow.is_internal(op, match.ops) for op in match.ops[1:]):
                yield last, match


def _replaced(computation: Computation, replacements: dict[int, list[OpIr]]) -> Iterator[OpIr]:
    """What several layers make of the same mask is made once, for the first of them."""
    new = [step for op in computation.ops for out in op.outputs for step in replacements.get(out.id, ())]
    steps = iter(eliminate_common_subexpressions(attrs.evolve(computation, ops=new, outputs=list(replacements))))
    for op in computation.ops:
        if op.outputs and op.outputs[0].id in replacements:
            while (step := next(steps)).outputs[0].id != op.outputs[0].id:
                yield step
            yield step
        else:
            yield op
