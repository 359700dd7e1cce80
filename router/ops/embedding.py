"""Embedding lookup."""

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


def embedding(weight: TensorLike, indices: TensorLike) -> Tensor:
    """The rows of ``weight``, ``[rows, features]``, for indices of any rank. **PyTorch takes the indices first.**"""
    return emit(ir.EmbeddingOpIr, (weight, indices))[0]


def embedding_backward(weight: TensorLike, output_grad: TensorLike, indices: TensorLike) -> Tensor:
    """The gradient of ``embedding`` for ``weight``. Repeated indices add up."""
    return emit(ir.EmbeddingBackwardOpIr, (weight, output_grad, indices))[0]
