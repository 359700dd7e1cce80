"""Activations by arithmetic."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.tensor import TensorIr


@decomposition(ops.ReluOpIr)
def relu(b: Builder, op: ops.ReluOpIr) -> TensorIr:
    return b(ops.MaximumOpIr, op.x, 0)


@decomposition(ops.LeakyReluOpIr)
def leaky_relu(b: Builder, op: ops.LeakyReluOpIr) -> TensorIr:
    return b(ops.WhereOpIr, b(ops.GreaterOpIr, op.x, 0), op.x, b.mul(op.x, op.negative_slope))


@decomposition(ops.PreluOpIr)
def prelu(b: Builder, op: ops.PreluOpIr) -> TensorIr:
    return b(ops.WhereOpIr, b(ops.GreaterOpIr, op.x, 0), op.x, b.mul(op.x, b.reshape(op.weight, op.slope_shape)))


@decomposition(ops.HardSigmoidOpIr)
def hard_sigmoid(b: Builder, op: ops.HardSigmoidOpIr) -> TensorIr:
    return b(ops.ClampOpIr, b.add(b.mul(op.x, op.alpha), op.beta), 0, 1)


@decomposition(ops.LogSigmoidOpIr)
def log_sigmoid(b: Builder, op: ops.LogSigmoidOpIr) -> TensorIr:
    tail = b(ops.Log1pOpIr, b(ops.ExpOpIr, b(ops.NegOpIr, b(ops.AbsOpIr, op.x))))
    return b(ops.SubOpIr, b(ops.MinimumOpIr, op.x, 0), tail)


@decomposition(ops.SigmoidOpIr)
def sigmoid(b: Builder, op: ops.SigmoidOpIr) -> TensorIr:
    return b(ops.DivOpIr, 1, b.add(b(ops.ExpOpIr, b(ops.NegOpIr, op.x)), 1))


@decomposition(ops.SiluOpIr)
def silu(b: Builder, op: ops.SiluOpIr) -> TensorIr:
    return b.mul(op.x, b(ops.SigmoidOpIr, op.x))


@decomposition(ops.GeluOpIr)
def gelu(b: Builder, op: ops.GeluOpIr) -> TensorIr:
    x = op.x
    if op.approximate == "tanh":
        cubic = b.mul(x, b.add(b.mul(b.mul(x, x), 0.044715), 1))
        step = b(ops.TanhOpIr, b.mul(cubic, math.sqrt(2 / math.pi)))
    else:
        step = b(ops.ErfOpIr, b.mul(x, math.sqrt(0.5)))
    return b.mul(b.mul(x, 0.5), b.add(step, 1))


@decomposition(ops.SoftmaxOpIr, ops.LogSoftmaxOpIr)
def softmax(b: Builder, op: ops.SoftmaxOpIr | ops.LogSoftmaxOpIr) -> TensorIr:
    shifted = b(ops.SubOpIr, op.x, b(ops.MaxOpIr, b.lengthen(op.x, op.dim, 0), op.dim, True))
    powers = b(ops.ExpOpIr, shifted)
    total = b.sum(powers, (op.dim,), keepdim=True)
    if isinstance(op, ops.SoftmaxOpIr):
        return b(ops.DivOpIr, powers, total)
    return b(ops.SubOpIr, shifted, b(ops.LogOpIr, total))
