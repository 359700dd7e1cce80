"""Looking rows up in a table."""

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.indexing import check_range, rows_at
from runners.numpy.table import kernel

_MAX_ROUNDS = 8


@kernel(ir.EmbeddingOpIr, moves=True)
def embedding(op: ir.EmbeddingOpIr, weight: Array, indices: Array) -> Array:
    check_range(indices, len(weight))
    return rows_at(weight, 0, indices.reshape(-1)).reshape(op.out.shape)


@kernel(ir.EmbeddingBackwardOpIr)
def embedding_backward(op: ir.EmbeddingBackwardOpIr, weight: Array, output_grad: Array, indices: Array) -> Array:
    """``np.add.at`` is slow on rows. So each round adds one row for each index that has any left, by plain indexing."""
    check_range(indices, len(weight))
    rows, out = output_grad.reshape(indices.size, weight.shape[1]), np.zeros(weight.shape, weight.dtype)
    order = indices.argsort(None, stable=True)
    targets, starts, counts = np.unique(indices.reshape(-1)[order], return_index=True, return_counts=True)
    out[targets] = rows[order[starts]]
    for repeat in range(1, _MAX_ROUNDS):
        left = counts > repeat
        out[targets[left]] += rows[order[starts[left] + repeat]]
    if (left := counts > _MAX_ROUNDS).any():  # Frequent indices, such as that of padding.
        rest = np.arange(indices.size) - np.repeat(starts, counts) >= _MAX_ROUNDS
        lengths = counts[left] - _MAX_ROUNDS
        out[targets[left]] += np.add.reduceat(rows[order[rest]], lengths.cumsum() - lengths)
    return out
