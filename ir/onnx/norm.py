"""Normalisations."""

from ir import ops
from ir.dim import possibly
from ir.dtype import DType
from ir.onnx.emitter import LONG_VECTOR_SUM, Emitter, Value, rule


@rule(ops.BatchNormOpIr)
def batch_norm(g: Emitter, op: ops.BatchNormOpIr) -> Value | None:
    """ONNX Runtime folds a BatchNormalization into a MatMul before it, even if the axes have moved in between."""
    if op.x.dtype is not DType.F32 or g.producer(op.x) == "MatMul":
        return None
    return g("BatchNormalization", *op.inputs, epsilon=op.epsilon)


@rule(ops.LayerNormOpIr)
def layer_norm(g: Emitter, op: ops.LayerNormOpIr) -> Value | None:
    """Rows are centred first, since ONNX Runtime's kernels lose the variance of a row with a large mean."""
    if op.x.dtype is not DType.F32 or possibly(op.x.shape[-1] > LONG_VECTOR_SUM) or possibly(op.x.shape[-1] == 0):
        return None
    centred = g("Sub", op.x, g("ReduceMean", op.x, g.constant([-1])))
    return g("LayerNormalization", centred, *op.inputs[1:], axis=-1, epsilon=op.epsilon)
