"""Gradients of matrix products."""

import ir
from router import ops
from router.gradients.table import gradient_rule
from router.shorthands import reshape
from router.tensor import Tensor


@gradient_rule(ir.LinearOpIr)
def linear(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    return [ops.linear_x_backward(weight, grad), ops.linear_weight_backward(x, grad), ops.linear_bias_backward(grad)]


@gradient_rule(ir.MatmulOpIr)
def matmul(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
    if rhs.ndim == 2:  # One product for the weight, in place of one for each matrix of a batch.
        return ops.linear_x_backward(rhs, grad), ops.linear_weight_backward(lhs, grad)
    rows, columns = lhs[None] if lhs.ndim == 1 else lhs, rhs[:, None] if rhs.ndim == 1 else rhs
    batch = out.shape[: max(rows.ndim, columns.ndim) - 2]
    grad = reshape(grad, (*batch, rows.shape[-2], columns.shape[-1]))
    by_rhs = ops.transpose(rows, -1, -2) @ grad
    return grad @ ops.transpose(columns, -1, -2), by_rhs[..., 0] if rhs.ndim == 1 else by_rhs
