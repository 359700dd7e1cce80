"""Looking rows up in a table."""

import torch
from torch import Tensor

import ir
from runners.torch.faults import in_range
from runners.torch.table import kernel


@kernel(ir.EmbeddingOpIr, widen=False)
def embedding(op: ir.EmbeddingOpIr, weight: Tensor, indices: Tensor) -> Tensor:
    return torch.embedding(weight, in_range(op, indices, len(weight)))


@kernel(ir.EmbeddingBackwardOpIr)
def embedding_backward(op: ir.EmbeddingBackwardOpIr, weight: Tensor, output_grad: Tensor, indices: Tensor) -> Tensor:
    rows = output_grad.reshape(indices.numel(), weight.shape[1])
    return weight.new_zeros(weight.shape).index_add_(0, in_range(op, indices, len(weight)).reshape(-1), rows)
