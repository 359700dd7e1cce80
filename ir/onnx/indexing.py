"""Ops that take their places from a tensor."""

import numpy as np

from ir import ops
from ir.onnx.elementwise import as_number
from ir.onnx.emitter import Emitter, Value, rule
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


@rule(ops.ScatterOpIr, ops.ScatterAddOpIr)
def scatter(g: Emitter, op: ops.ScatterOpIr | ops.ScatterAddOpIr) -> Value:
    src = as_number(g, g.value(op.src, op.x.dtype))
    if isinstance(op.src, Scalar):
        src = g("Expand", src, g.constant(op.index.shape))
    elif op.src.shape != op.index.shape:
        src = g("Slice", src, g.constant([0] * op.x.ndim), g.constant(op.index.shape))
    reduction = "add" if isinstance(op, ops.ScatterAddOpIr) else "none"
    return g(
        "ScatterElements",
        as_number(g, op.x),
        g.index(op.index, op.x.shape[op.dim]),
        src,
        axis=op.dim,
        reduction=reduction,
    )


def _cells(g: Emitter, start: TensorIr, length: int, size: int) -> Value:
    return g("Add", g.reshape(g.index(start, size - length + 1), (1,)), g.constant(np.arange(length)))


@rule(ops.DynamicSliceOpIr)
def dynamic_slice(g: Emitter, op: ops.DynamicSliceOpIr) -> Value:
    return g("Gather", op.x, _cells(g, op.start, op.length, op.x.shape[op.dim]), axis=op.dim)


@rule(ops.DynamicUpdateSliceOpIr)
def dynamic_update_slice(g: Emitter, op: ops.DynamicUpdateSliceOpIr) -> Value:
    length = op.update.shape[op.dim]
    cells = g.reshape(_cells(g, op.start, length, op.x.shape[op.dim]), (length,) + (1,) * (op.x.ndim - op.dim - 1))
    return g("ScatterElements", op.x, g("Expand", cells, g.constant(op.update.shape)), op.update, axis=op.dim)
