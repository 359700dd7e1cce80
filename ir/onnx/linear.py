"""Matrix products and normalisations."""

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule


@rule(ops.MatmulOpIr)
def matmul(g: Emitter, op: ops.MatmulOpIr) -> Value:
    dtype = op.out.dtype if op.out.dtype.is_float else DType.I64
    return g("MatMul", g.cast(op.lhs, dtype), g.cast(op.rhs, dtype))


@rule(ops.BatchNormOpIr)
def batch_norm(g: Emitter, op: ops.BatchNormOpIr) -> Value | None:
    return g("BatchNormalization", *op.inputs, epsilon=op.epsilon) if op.x.dtype is DType.F32 else None


@rule(ops.LayerNormOpIr)
def layer_norm(g: Emitter, op: ops.LayerNormOpIr) -> Value | None:
    return g("LayerNormalization", *op.inputs, axis=-1, epsilon=op.epsilon) if op.x.dtype is DType.F32 else None
