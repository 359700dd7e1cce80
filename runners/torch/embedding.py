"""Looking rows up in a table."""

import torch
from torch import Tensor

import ir
from runners.sums import is_long_sum
from runners.torch.faults import in_range
from runners.torch.sums import in_f64
from runners.torch.table import kernel


@kernel(ir.EmbeddingOpIr, widen=False)
def embedding(op: ir.EmbeddingOpIr, weight: Tensor, indices: Tensor) -> Tensor:
    return torch.embedding(weight, in_range(op, indices, len(weight)))


@kernel(ir.EmbeddingBackwardOpIr)
def embedding_backward(op: ir.EmbeddingBackwardOpIr, weight: Tensor, output_grad: Tensor, indices: Tensor) -> Tensor:
    rows = output_grad.reshape(indices.numel(), weight.shape[1])
    out, targets = weight.new_zeros(weight.shape), in_range(op, indices, len(weight)).reshape(-1)
    if not is_long_sum(op):
        return out.index_add_(0, targets, rows)
    # The table may be far larger than the batch, so the sum for an index is kept at the row of its last occurrence.
    order = torch.arange(len(targets), device=targets.device)
    last = targets.new_zeros(len(weight)).scatter_reduce_(0, targets, order, "amax")[targets]
    rows = in_f64(rows)
    return out.index_copy_(0, targets, torch.zeros_like(rows).index_add_(0, last, rows).to(out.dtype)[last])
