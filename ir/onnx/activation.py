"""Activations. Sigmoid is left to its decomposition, since ONNX Runtime's has no correct digit below about -16."""

from ir import ops
from ir.dim import possibly
from ir.dtype import DType
from ir.onnx.emitter import LONG_VECTOR_SUM, Emitter, Value, rule


@rule(ops.ReluOpIr)
def relu(g: Emitter, op: ops.ReluOpIr) -> Value | None:
    """In any other type, ONNX Runtime fails as it merges a Relu with a Clip."""
    return g("Relu", op.x) if op.x.dtype is DType.F32 else None


@rule(ops.SiluOpIr)
def silu(g: Emitter, op: ops.SiluOpIr) -> Value:
    """One pass fewer than a product with the sigmoid."""
    return g("Div", op.x, g("Add", g("Exp", g("Neg", op.x)), 1))


@rule(ops.LeakyReluOpIr)
def leaky_relu(g: Emitter, op: ops.LeakyReluOpIr) -> Value | None:
    return g("LeakyRelu", op.x, alpha=op.negative_slope) if op.x.dtype is DType.F32 else None  # Attributes are f32.


@rule(ops.GeluOpIr)
def gelu(g: Emitter, op: ops.GeluOpIr) -> Value | None:
    return g("Gelu", op.x, approximate=op.approximate) if op.x.dtype is DType.F32 else None


@rule(ops.SoftmaxOpIr, ops.LogSoftmaxOpIr)
def softmax(g: Emitter, op: ops.SoftmaxOpIr | ops.LogSoftmaxOpIr) -> Value | None:
    if op.x.dtype is not DType.F32 or possibly(op.x.shape[op.dim] > LONG_VECTOR_SUM):
        return None
    g.guard_nan(op.x)
    return g("Softmax" if isinstance(op, ops.SoftmaxOpIr) else "LogSoftmax", op.x, axis=op.dim)
