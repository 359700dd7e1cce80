"""Every pass, in the order in which they run. A runner or an importer names those that it wants."""

from collections.abc import Callable, Collection, Container, Sequence

import attrs

from ir.dtype import Array
from ir.errors import InvalidOpError
from ir.graph import Constant, Graph
from ir.op import OpIr
from ir.passes.attention import simplify_attention
from ir.passes.batch_norm import fold_batch_norms
from ir.passes.biases import merge_biases
from ir.passes.computation import Computation, Target
from ir.passes.folding import fold_constants, pack_weights
from ir.passes.fusion import fuse
from ir.passes.layers import restore_layers
from ir.passes.liveness import without_dead_ops
from ir.passes.lowering import lower
from ir.passes.movements import delay_views, merge_pads
from ir.passes.renumber import renumbered
from ir.passes.subexpressions import eliminate_common_subexpressions
from ir.rules import is_built_in

PASSES: dict[str, Callable[[Computation], Sequence[OpIr]]] = {
    "eliminate_common_subexpressions": eliminate_common_subexpressions,
    "eliminate_dead_ops": lambda computation: without_dead_ops(computation.ops, computation.outputs),
    "merge_biases": merge_biases,
    "lower": lower,
    "fold_constants": fold_constants,
    "restore_layers": restore_layers,
    "simplify_attention": simplify_attention,
    "merge_pads": merge_pads,
    "delay_views": delay_views,
    "fold_batch_norms": fold_batch_norms,
    "pack_weights": pack_weights,
    "fuse": fuse,
}


def run_passes(names: Collection[str], computation: Computation) -> Sequence[OpIr]:
    """The ops after those passes. Only the constants that are still needed stay in ``computation.constants``."""
    if isinstance(names, str) or not PASSES.keys() >= set(names):
        raise InvalidOpError(f"passes must be a collection of names from {', '.join(PASSES)}; not {names!r}")
    for name, run in PASSES.items():
        if name in names:
            computation = attrs.evolve(computation, ops=run(computation))
    read = {tensor.id for op in computation.ops for tensor in op.inputs}
    for handle in computation.constants.keys() - read.union(computation.outputs):
        del computation.constants[handle]
    return computation.ops


@attrs.frozen
class NoRunner(Target):
    """For a graph that a user gets, who may differentiate it, or replace the constants with the handles ``weights``."""

    weights: Container[int] = ()
    needs_gradients: bool = True

    def is_built_in(self, op: OpIr) -> bool:
        return is_built_in(type(op))

    def peek(self, constant: Constant) -> Array | None:
        return None if constant.ir.id in self.weights else constant.numpy()


def simplified(graph: Graph, *names: str, target: Target | None = None) -> Graph:
    """``graph`` after some passes that need no runner, without its dead ops, and renumbered."""
    used = {value.ir.id: value for name, value in graph.constants.items() if name not in graph.state}
    outputs = [tensor.id for tensor in (*graph.outputs.values(), *graph.state.values())]
    ops = run_passes({*names, "eliminate_dead_ops"}, Computation(graph.ops, outputs, used, target or NoRunner()))
    constants = {name: value for name, value in graph.constants.items() if value.ir.id in used or name in graph.state}
    return renumbered(attrs.evolve(graph, ops=ops, constants=constants, stored={}))
