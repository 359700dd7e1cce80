"""Embeddings by index_select and scatter_add."""

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.tensor import TensorIr


@decomposition(ops.EmbeddingOpIr)
def embedding(b: Builder, op: ops.EmbeddingOpIr) -> TensorIr:
    return b.reshape(b(ops.IndexSelectOpIr, op.weight, b.reshape(op.indices, (op.indices.size,)), 0), op.out.shape)


@decomposition(ops.EmbeddingBackwardOpIr)
def embedding_backward(b: Builder, op: ops.EmbeddingBackwardOpIr) -> TensorIr:
    shape = (op.indices.size, op.weight.shape[1])
    index = b(ops.ExpandOpIr, b.reshape(op.indices, (op.indices.size, 1)), shape)
    return b(ops.ScatterAddOpIr, b.zeros(op.weight), index, b.reshape(op.output_grad, shape), 0)
