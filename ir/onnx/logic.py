"""Comparisons and logic."""

from ir import ops
from ir.dtype import DType
from ir.onnx.arithmetic import operands, promoted
from ir.onnx.emitter import Emitter, Value, rule
from ir.op import OpIr
from ir.ops.elementwise import Binary, Unary

_COMPARISONS: dict[type[OpIr], str] = {
    ops.EqualOpIr: "Equal",
    ops.NotEqualOpIr: "Equal",
    ops.LessOpIr: "Less",
    ops.LessEqualOpIr: "LessOrEqual",
    ops.GreaterOpIr: "Greater",
    ops.GreaterEqualOpIr: "GreaterOrEqual",
}
_CONNECTIVES: dict[type[OpIr], str] = {ops.LogicalAndOpIr: "And", ops.LogicalOrOpIr: "Or", ops.LogicalXorOpIr: "Xor"}


@rule(*_COMPARISONS)
def compare(g: Emitter, op: Binary) -> Value:
    out = g(_COMPARISONS[type(op)], *(promoted(g, side) for side in operands(g, op)))
    return g("Not", out) if isinstance(op, ops.NotEqualOpIr) else out


@rule(*_CONNECTIVES)
def connective(g: Emitter, op: Binary) -> Value:
    return g(_CONNECTIVES[type(op)], *(g.cast(x, DType.BOOL) for x in operands(g, op)))


@rule(ops.LogicalNotOpIr)
def logical_not(g: Emitter, op: Unary) -> Value:
    return g("Not", g.cast(op.x, DType.BOOL))


@rule(ops.IsnanOpIr, ops.IsinfOpIr)
def isnan_or_isinf(g: Emitter, op: Unary) -> Value:
    return g(
        "IsNaN" if isinstance(op, ops.IsnanOpIr) else "IsInf", op.x if op.x.dtype.is_float else g.cast(op.x, DType.F32)
    )


@rule(ops.WhereOpIr)
def where(g: Emitter, op: ops.WhereOpIr) -> Value:
    return g("Where", op.condition, *(promoted(g, g.value(side, op.out.dtype)) for side in (op.lhs, op.rhs)))
