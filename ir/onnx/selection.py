"""The ops that select elements by their values."""

import math

import numpy as np

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule


@rule(ops.AsSizeOpIr)
def as_size(g: Emitter, op: ops.AsSizeOpIr) -> Value:
    found = g.reshape(g.cast(op.x, DType.I64), ())
    g.guard(lambda: g("Not", g("Equal", found, op.size)))
    return found


@rule(ops.NonzeroOpIr)
def nonzero(g: Emitter, op: ops.NonzeroOpIr) -> Value | None:
    if g.guarded:  # The decomposition has a guard for a wrong size.
        return None
    (indices,) = g.many("NonZero", [DType.I64], g.cast(op.x, DType.BOOL))
    return g.reshape(g.transpose(indices, (1, 0)), op.out.shape)


@rule(ops.NmsMaskOpIr)
def nms_mask(g: Emitter, op: ops.NmsMaskOpIr) -> Value | None:
    if op.boxes.dtype is not DType.F32:
        return None
    groups, count = math.prod(op.out.shape[:-1]), op.out.shape[-1]
    g.guard_nan(op.boxes)
    boxes = g.reshape(op.boxes, (groups, count, 4))
    low, high = g.slice(boxes, 2, 0, 2), g.slice(boxes, 2, 2, 4)
    boxes = g("Concat", low, g("Max", low, high), axis=2)  # ONNX would turn over a box whose corners are swapped.
    ranks = g.cast(g("Sub", count, g.range(count)), DType.F32)
    scores = g("Where", g.reshape(op.candidates, (groups, 1, count)), ranks, 0)
    limits = g.constant([op.limit]), g.constant([_rounded_down(op.iou_threshold)], DType.F32), 0.5
    (chosen,) = g.many("NonMaxSuppression", [DType.I64], boxes, scores, *limits)
    marked = g("ScatterND", g.full(0, DType.F32, (groups, 1, count)), chosen, g("GatherND", scores, chosen))
    return g.reshape(g("Greater", marked, 0), op.out.shape)


def _rounded_down(threshold: float) -> float:
    """An f32 is above this if it is above ``threshold``."""
    nearest = np.float32(threshold)
    return float(np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest)
