"""Circular and hyperbolic functions, and their inverses."""

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule
from ir.ops.elementwise import Unary


@rule(ops.TanOpIr, ops.AsinOpIr, ops.AcosOpIr, ops.AtanOpIr)
@rule(ops.SinhOpIr, ops.CoshOpIr, ops.AsinhOpIr, ops.AcoshOpIr, ops.AtanhOpIr)
def same_name(g: Emitter, op: Unary) -> Value | None:
    """ONNX Runtime has these only for f32."""
    return g(op.name.capitalize(), op.x) if op.x.dtype is DType.F32 else None
