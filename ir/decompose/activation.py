"""Activations by arithmetic."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import rule
from ir.dtype import DType
from ir.tensor import TensorIr

_GELU_TAILS = {
    DType.F32: (-2.5, 12),
    DType.F64: (-4.0, 24),
}  # Where the tail starts, and the terms that it needs there.


@rule(ops.ReluOpIr)
def relu(b: Builder, op: ops.ReluOpIr) -> TensorIr:
    return b(ops.MaximumOpIr, op.x, 0)


@rule(ops.LeakyReluOpIr)
def leaky_relu(b: Builder, op: ops.LeakyReluOpIr) -> TensorIr:
    return b(ops.WhereOpIr, b(ops.GreaterOpIr, op.x, 0), op.x, b.mul(op.x, op.negative_slope))


@rule(ops.SigmoidOpIr)
def sigmoid(b: Builder, op: ops.SigmoidOpIr) -> TensorIr:
    return b(ops.DivOpIr, 1, b.add(b(ops.ExpOpIr, b(ops.NegOpIr, op.x)), 1))


@rule(ops.SiluOpIr)
def silu(b: Builder, op: ops.SiluOpIr) -> TensorIr:
    return b.mul(op.x, b(ops.SigmoidOpIr, op.x))


@rule(ops.GeluOpIr)
def gelu(b: Builder, op: ops.GeluOpIr) -> TensorIr:
    """``1 + tanh`` and ``1 + erf`` cancel in the negative tail, so neither is used there."""
    x = op.x
    if op.approximate == "tanh":
        cubic = b.mul(x, b.add(b.mul(b.mul(x, x), 0.044715), 1))
        return b.mul(x, b(ops.SigmoidOpIr, b.mul(cubic, math.sqrt(8 / math.pi))))
    start, depth = _GELU_TAILS[x.dtype]
    distance = b(ops.NegOpIr, b(ops.MinimumOpIr, x, start))
    fraction = distance  # Laplace's continued fraction for the normal density over the mass of the tail.
    for term in range(depth, 0, -1):
        fraction = b.add(b(ops.DivOpIr, term, fraction), distance)
    density = b.mul(b(ops.ExpOpIr, b.mul(b.mul(distance, distance), -0.5)), 1 / math.sqrt(2 * math.pi))
    body = b.mul(b.add(b(ops.ErfOpIr, b.mul(x, math.sqrt(0.5))), 1), 0.5)
    return b.mul(x, b(ops.WhereOpIr, b(ops.LessOpIr, x, start), b(ops.DivOpIr, density, fraction), body))


@rule(ops.SoftmaxOpIr, ops.LogSoftmaxOpIr)
def softmax(b: Builder, op: ops.SoftmaxOpIr | ops.LogSoftmaxOpIr) -> TensorIr:
    if not op.x.size:
        return op.x
    shifted = b(ops.SubOpIr, op.x, b(ops.MaxOpIr, op.x, op.dim, True))
    powers = b(ops.ExpOpIr, shifted)
    total = b.sum(powers, (op.dim,), keepdim=True)
    if isinstance(op, ops.SoftmaxOpIr):
        return b(ops.DivOpIr, powers, total)
    return b(ops.SubOpIr, shifted, b(ops.LogOpIr, total))
