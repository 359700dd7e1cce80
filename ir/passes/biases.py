"""Merges a bias into the product before it."""

import attrs

from ir import ops
from ir.dim import same
from ir.op import OpIr
from ir.passes.computation import Computation
from ir.passes.liveness import sole_readers


def merge_biases(computation: Computation) -> list[OpIr]:
    """Merges each ``linear`` with the addition of a constant vector, if nothing else reads it."""
    readers, merged = sole_readers(computation.ops, computation.outputs), dict(enumerate(computation.ops))
    for position, op in enumerate(computation.ops):
        if not isinstance(op, ops.LinearOpIr) or op.bias is not None or op.out.id not in readers:
            continue
        add = computation.ops[readers[op.out.id]]
        bias = next((tensor for tensor in add.inputs if tensor.id in computation.constants), None)
        if isinstance(add, ops.AddOpIr) and bias is not None and same(bias.shape, op.out.shape[-1:]):
            merged[position] = attrs.evolve(op, bias=bias, out=add.out)
            del merged[readers[op.out.id]]
    return list(merged.values())
