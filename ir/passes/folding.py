"""Work on constants alone, done once and not at each replay."""

from collections.abc import Container

from ir.dim import expressions_in
from ir.op import OpIr
from ir.ops import DequantizeOpIr
from ir.passes.computation import Computation
from ir.passes.liveness import last_uses

_SMALL_BYTES = 1 << 16


def is_foldable(op: OpIr, constants: Container[int]) -> bool:
    """Whether ``op`` reads only constants, and its outputs are small or take no more bytes than its inputs.

    Folded results are kept for as long as the graph, so a broadcast, or a cast of an int8 weight to f32, stays an op.
    So does one with a named size, and the ``dequantize`` of a weight, however small.
    """
    if not all(tensor.id in constants for tensor in op.inputs) or expressions_in([op]):
        return False
    small = 0 if isinstance(op, DequantizeOpIr) else _SMALL_BYTES
    return sum(out.nbytes for out in op.outputs) <= max(small, sum(tensor.nbytes for tensor in op.inputs))


def fold_constants(computation: Computation) -> list[OpIr]:
    """An op that fails stays, for each replay to report. Folding stops there, or failed ops' inputs could pile up."""
    constants, needed, failed = computation.constants, set(computation.outputs), False
    remaining: list[OpIr] = []
    for op, last in zip(computation.ops, last_uses(computation.ops, needed), strict=True):
        results = None
        if not failed and is_foldable(op, constants):
            results = computation.target.evaluate(op, [constants[tensor.id] for tensor in op.inputs])
            failed = results is None
        if results is None:
            remaining.append(op)
            needed.update(tensor.id for tensor in op.inputs)
        else:
            constants.update(zip([out.id for out in op.outputs], results, strict=True))
        for tensor in last:
            if tensor.id not in needed:
                constants.pop(tensor.id, None)
    return remaining


def pack_weights(computation: Computation) -> list[OpIr]:
    target = computation.target
    return [target.pack(op, computation.constants) if target.is_built_in(op) else op for op in computation.ops]
