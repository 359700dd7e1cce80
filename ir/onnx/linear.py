"""Matrix products."""

from ir import ops
from ir.dim import possibly, same
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule

_LONG_PRODUCT = 1 << 15  # MatMul adds in blocks, so it is accurate for longer sums than other kernels are.


@rule(ops.MatmulOpIr)
def matmul(g: Emitter, op: ops.MatmulOpIr) -> Value:
    """ONNX Runtime fuses a Transpose into the product, and then ignores it beside a vector or lacks a kernel for f64.

    So a vector goes in as a matrix, and f64 operands with an axis added.
    """
    inner = op.lhs.shape[-1]
    if same(inner, 0):
        return g.full(0, op.out.dtype, op.out.shape)
    dtype = DType.I64 if op.out.dtype.is_integer else DType.F64 if possibly(inner > _LONG_PRODUCT) else op.out.dtype
    lhs, rhs = g.cast(op.lhs, dtype), g.cast(op.rhs, dtype)
    if dtype is not DType.F64 and min(op.lhs.ndim, op.rhs.ndim) > 1:
        return g("MatMul", lhs, rhs)
    columns = (inner, 1) if op.rhs.ndim == 1 else op.rhs.shape
    return g.reshape(g("MatMul", g.reshape(lhs, (1, *op.lhs.shape)), g.reshape(rhs, (1, *columns))), op.out.shape)
