"""Ops that take their indices from a tensor."""

import math

from ir import ops
from ir.dim import same
from ir.onnx.arithmetic import promoted
from ir.onnx.emitter import Emitter, Value, is_empty, rule
from ir.onnx.reduction import nan_flags
from ir.ops.indexing import Scatter
from ir.tensor import Scalar, TensorIr


@rule(ops.EmbeddingOpIr)
def embedding(g: Emitter, op: ops.EmbeddingOpIr) -> Value:
    return g("Gather", op.weight, g.index(op.indices, op.weight.shape[0]))


@rule(ops.IndexSelectOpIr)
def index_select(g: Emitter, op: ops.IndexSelectOpIr) -> Value:
    return g("Gather", op.x, g.reshape(g.index(op.index, op.x.shape[op.dim]), (op.index.size,)), axis=op.dim)


@rule(ops.GatherOpIr)
def gather(g: Emitter, op: ops.GatherOpIr) -> Value:
    return g("GatherElements", op.x, g.index(op.index, op.x.shape[op.dim]), axis=op.dim)


@rule(Scatter)
def scatter(g: Emitter, op: Scatter) -> Value:
    if is_empty(op.index):
        return g.value(op.x)
    plain = "add" if isinstance(op, ops.ScatterAddOpIr) else "none"
    reduction = op.reduce.replace("prod", "mul") if isinstance(op, ops.ScatterReduceOpIr) else plain
    terms = op.index.shape[op.dim] if reduction == "add" else 1
    x, src = (g.for_sum(promoted(g, g.value(side, op.x.dtype)), terms) for side in (op.x, op.src))
    if isinstance(op.src, Scalar):
        src = g("Expand", src, g.constant(op.index.shape))
    elif not same(op.src.shape, op.index.shape):
        src = g("Slice", src, g.constant([0] * op.x.ndim), g.constant(op.index.shape))
    index = g.index(op.index, op.x.shape[op.dim])
    out = g("ScatterElements", x, index, src, axis=op.dim, reduction=reduction)
    if reduction not in ("min", "max") or not x.dtype.is_float:
        return out
    nans = g("ScatterElements", nan_flags(g, x), index, nan_flags(g, src), axis=op.dim, reduction="max")
    return g("Where", g("Equal", nans, 1), math.nan, out)


def _range_at(g: Emitter, start: TensorIr, length: int, size: int) -> Value:
    return g("Add", g.reshape(g.index(start, size - length + 1), (1,)), g.range(length))


@rule(ops.DynamicSliceOpIr)
def dynamic_slice(g: Emitter, op: ops.DynamicSliceOpIr) -> Value:
    return g("Gather", op.x, _range_at(g, op.start, op.length, op.x.shape[op.dim]), axis=op.dim)


@rule(ops.DynamicUpdateSliceOpIr)
def dynamic_update_slice(g: Emitter, op: ops.DynamicUpdateSliceOpIr) -> Value:
    if is_empty(op.update):
        return g.value(op.x)
    length = op.update.shape[op.dim]
    indices = g.reshape(_range_at(g, op.start, length, op.x.shape[op.dim]), (length,) + (1,) * (op.x.ndim - op.dim - 1))
    return g("ScatterElements", op.x, g("Expand", indices, g.constant(op.update.shape)), op.update, axis=op.dim)
