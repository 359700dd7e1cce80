"""The gradient of layer norm, in half the passes that its decomposition would take. The other norms use theirs."""

import ir
from router import ops
from router.gradients.table import gradient_rule
from router.tensor import Tensor


@gradient_rule(ir.LayerNormOpIr, widen=True)
def layer_norm(
    op: ir.LayerNormOpIr, grad: Tensor, out: Tensor, x: Tensor, gamma: Tensor, beta: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    standard = ops.layer_norm(x, x.client.ones(gamma.shape, x.dtype), epsilon=op.epsilon)
    scaled = grad * gamma
    within = scaled - ops.mean(scaled, -1, keepdim=True) - standard * ops.mean(scaled * standard, -1, keepdim=True)
    return within * ops.rsqrt(ops.var(x, -1, keepdim=True) + op.epsilon), grad * standard, grad
