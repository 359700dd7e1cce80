"""Indexing by coordinates, as indexing by row numbers."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.tensor import Shape, TensorIr


def _row_numbers(b: Builder, indices: TensorIr, batch: Shape, sizes: Shape) -> TensorIr:
    """The flat position of each tuple of coordinates, among the leading axes ``(*batch, *sizes)`` of a tensor.

    Each coordinate is looked up in a range, so that one beyond its axis fails, and does not land in another row.
    """
    each, count = math.prod(indices.shape[len(batch) : -1]), math.prod(indices.shape[:-1])
    rows = b.reshape(b.arange(math.prod(batch)), (math.prod(batch), 1))
    rows = b.reshape(b(ops.ExpandOpIr, rows, (math.prod(batch), each)), (count,))
    for axis, size in enumerate(sizes):
        coordinates = b.reshape(b(ops.SliceOpIr, indices, -1, axis, axis + 1, 1), (count,))
        rows = b.add(b.mul(rows, size), b(ops.IndexSelectOpIr, b.arange(size), coordinates, 0))
    return rows


@decomposition(ops.GatherNdOpIr)
def gather_nd(b: Builder, op: ops.GatherNdOpIr) -> TensorIr:
    batch = op.x.shape[: op.batch_dims]
    table = b.reshape(op.x, (math.prod(batch + op.sizes), *op.x.shape[len(batch + op.sizes) :]))
    return b.reshape(b(ops.IndexSelectOpIr, table, _row_numbers(b, op.indices, batch, op.sizes), 0), op.out.shape)


@decomposition(ops.ScatterNdOpIr)
def scatter_nd(b: Builder, op: ops.ScatterNdOpIr) -> TensorIr:
    width = math.prod(op.x.shape[len(op.sizes) :])
    index = b(ops.ExpandOpIr, b.reshape(_row_numbers(b, op.indices, (), op.sizes), (op.count, 1)), (op.count, width))
    arguments = b.reshape(op.x, (math.prod(op.sizes), width)), index, b.reshape(op.updates, index.shape), 0
    if op.reduce in ("none", "sum"):
        table = b(ops.ScatterOpIr if op.reduce == "none" else ops.ScatterAddOpIr, *arguments)
    else:
        table = b(ops.ScatterReduceOpIr, *arguments, op.reduce)
    return b.reshape(table, op.x.shape)
