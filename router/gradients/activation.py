"""Gradients of activations, and of dropout."""

import math

import ir
from router import ops
from router.gradients.table import gradient_rule
from router.shorthands import reshape
from router.tensor import Tensor


@gradient_rule(ir.ReluOpIr)
def relu(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.where(out <= 0, 0, grad)


@gradient_rule(ir.LeakyReluOpIr)
def leaky_relu(op: ir.LeakyReluOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.where(x > 0, grad, grad * op.negative_slope)


@gradient_rule(ir.PreluOpIr, widen=True)
def prelu(op: ir.PreluOpIr, grad: Tensor, out: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    by_x = ops.where(x > 0, grad, grad * reshape(weight, op.slope_shape))
    by_weight = ops.sum(ops.where(x > 0, 0, grad * x), [axis for axis in range(x.ndim) if axis != 1])
    return by_x, by_weight if x.ndim > 1 else reshape(by_weight, weight.shape)


@gradient_rule(ir.HardSigmoidOpIr, widen=True)
def hard_sigmoid(op: ir.HardSigmoidOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    """From ``x``, since ``out`` may have been rounded to a bound."""
    line = x * op.alpha + op.beta
    return ops.where((line > 0) & (line < 1), grad * op.alpha, 0)


@gradient_rule(ir.LogSigmoidOpIr, widen=True)
def log_sigmoid(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad * ops.sigmoid(-x)


@gradient_rule(ir.SigmoidOpIr, widen=True)
def sigmoid(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad * out * (1 - out)


@gradient_rule(ir.SiluOpIr, widen=True)
def silu(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    gate = ops.sigmoid(x)
    return grad * (gate + out * (1 - gate))


@gradient_rule(ir.GeluOpIr, widen=True)
def gelu(op: ir.GeluOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    squares, peak = x * x, math.sqrt(2 / math.pi)
    if op.approximate == "tanh":
        step = ops.tanh(x * (squares * (0.044715 * peak) + peak))
        slope = (1 - step * step) * (squares * (3 * 0.044715 * peak) + peak)
    else:
        step, slope = ops.erf(x * math.sqrt(0.5)), ops.exp(squares * -0.5) * peak
    return grad * ((step + 1 + x * slope) * 0.5)


@gradient_rule(ir.SoftmaxOpIr, widen=True)
def softmax(op: ir.SoftmaxOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return out * (grad - ops.sum(grad * out, op.dim, keepdim=True))


@gradient_rule(ir.LogSoftmaxOpIr, widen=True)
def log_softmax(op: ir.LogSoftmaxOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad - ops.exp(out) * ops.sum(grad, op.dim, keepdim=True)


@gradient_rule(ir.DropoutOpIr)
def dropout(op: ir.DropoutOpIr, grad: Tensor, out: Tensor, x: Tensor, seed: Tensor) -> tuple[Tensor, None]:
    return ops.dropout(grad, op.rate, seed), None
