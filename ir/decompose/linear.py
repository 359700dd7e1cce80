"""Linear layers by matmul, and the cross product by its components."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.tensor import TensorIr


def _rows(b: Builder, x: TensorIr) -> TensorIr:
    return b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


@decomposition(ops.LinearOpIr)
def linear(b: Builder, op: ops.LinearOpIr) -> TensorIr:
    return b.add(b(ops.MatmulOpIr, op.x, op.weight), op.bias)


@decomposition(ops.LinearXBackwardOpIr)
def linear_x_backward(b: Builder, op: ops.LinearXBackwardOpIr) -> TensorIr:
    return b(ops.MatmulOpIr, op.output_grad, b.transpose(op.weight, 0, 1))


@decomposition(ops.LinearWeightBackwardOpIr)
def linear_weight_backward(b: Builder, op: ops.LinearWeightBackwardOpIr) -> TensorIr:
    return b(ops.MatmulOpIr, b.transpose(_rows(b, op.x), 0, 1), _rows(b, op.output_grad))


@decomposition(ops.LinearBiasBackwardOpIr)
def linear_bias_backward(b: Builder, op: ops.LinearBiasBackwardOpIr) -> TensorIr:
    return b.sum(op.output_grad, tuple(range(op.output_grad.ndim - 1)))


@decomposition(ops.CrossOpIr)
def cross(b: Builder, op: ops.CrossOpIr) -> TensorIr:
    lhs, rhs = (b.many(ops.SplitOpIr, side, [1, 1, 1], op.dim) for side in (op.lhs, op.rhs))
    parts = [b(ops.SubOpIr, b.mul(lhs[i], rhs[j]), b.mul(lhs[j], rhs[i])) for i, j in ((1, 2), (2, 0), (0, 1))]
    return b(ops.ConcatOpIr, parts, op.dim)
