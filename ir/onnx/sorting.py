"""Sorting."""

import math

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule
from ir.onnx.reduction import nan_flags


@rule(ops.SortOpIr)
def sort(g: Emitter, op: ops.SortOpIr) -> list[Value] | None:
    """ONNX Runtime's TopK misplaces NaN. So it sorts as infinity, once a first sort has put it beyond the real ones."""
    if not op.x.dtype.is_float:
        return None

    def order(keys: Value) -> Value:
        count = g.constant([op.x.shape[op.dim]])
        return g.many("TopK", [keys.dtype, DType.I64], keys, count, axis=op.dim, largest=int(op.descending))[1]

    def picked(x: Value, indices: Value) -> Value:
        return g("GatherElements", x, indices, axis=op.dim)

    x = g.value(op.x)
    first = order(nan_flags(g, x))
    indices = picked(first, order(picked(g("Where", g("IsNaN", x), math.inf, x), first)))
    return [picked(x, indices), indices]
