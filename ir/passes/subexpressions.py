"""Common-subexpression elimination."""

from collections.abc import Hashable

import attrs

from ir import dim
from ir.op import OpIr, variant_of
from ir.ops.shape import ReshapeOpIr
from ir.passes.computation import Computation
from ir.rules import is_built_in
from ir.tensor import TensorIr


def eliminate_common_subexpressions(computation: Computation) -> list[OpIr]:
    """Also shortens each chain of reshapes to one, or none. An op that makes an output always stays."""
    outputs, kept = set(computation.outputs), []
    same: dict[int, TensorIr] = {}
    reshaped: dict[int, TensorIr] = {}
    firsts: dict[Hashable, OpIr] = {}
    for op in computation.ops:
        op = op.rewired(lambda tensor: same.get(tensor.id, tensor))
        if isinstance(op, ReshapeOpIr) and dim.same(op.x.size, op.out.size):  # Any other one checks a named size.
            source = reshaped[op.out.id] = reshaped.get(op.x.id, op.x)
            if dim.same(source.shape, op.out.shape) and op.out.id not in outputs:
                same[op.out.id] = source
                continue
            op = attrs.evolve(op, x=source)
        first = firsts.setdefault(expression_of(op), op)
        if first is op or any(out.id in outputs for out in op.outputs):
            kept.append(op)
        else:
            same.update({ours.id: theirs for ours, theirs in zip(op.outputs, first.outputs, strict=True)})
    return kept


def expression_of(op: OpIr) -> Hashable:
    """The same for ops that give the same results and gradients. It is text, since ``==`` takes -0.0 for 0.0."""
    if not is_built_in(type(op)):
        return object()  # A user's op may have options that its text leaves out.
    unnumbered = op.rewired(lambda tensor: attrs.evolve(tensor, id=0) if tensor in op.outputs else tensor)
    return f"{unnumbered!r} {variant_of(op)}"
