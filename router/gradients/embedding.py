"""The gradient of an embedding."""

import ir
from router import ops
from router.gradients.table import gradient_rule
from router.tensor import Tensor


@gradient_rule(ir.EmbeddingOpIr)
def embedding(op: ir.OpIr, grad: Tensor, out: Tensor, weight: Tensor, indices: Tensor) -> tuple[Tensor, None]:
    return ops.embedding_backward(weight, grad, indices), None
