"""Ops on bits."""

from ir import ops
from ir.dtype import DType
from ir.onnx.arithmetic import operands
from ir.onnx.emitter import Emitter, Value, rule
from ir.op import OpIr
from ir.ops.bitwise import Bitwise, Shift

_CONNECTIVES: dict[type[OpIr], str] = {ops.BitwiseAndOpIr: "And", ops.BitwiseOrOpIr: "Or", ops.BitwiseXorOpIr: "Xor"}
_POWERS = [*(1 << count for count in range(63)), -(1 << 63)]  # As i64 wraps them.


def _kind(op: OpIr, logical: str) -> str:
    return logical if op.outputs[0].dtype is DType.BOOL else f"Bitwise{logical}"


@rule(*_CONNECTIVES)
def connective(g: Emitter, op: Bitwise) -> Value:
    return g(_kind(op, _CONNECTIVES[type(op)]), *operands(g, op))


@rule(ops.BitwiseNotOpIr)
def bitwise_not(g: Emitter, op: ops.BitwiseNotOpIr) -> Value:
    return g(_kind(op, "Not"), op.x)


@rule(ops.BitwiseLeftShiftOpIr, ops.BitwiseRightShiftOpIr)
def shift(g: Emitter, op: Shift) -> Value:
    """By a power of two in i64, since BitShift takes only unsigned integers, and only counts within their width."""
    x, count = (g.cast(side, DType.I64) for side in operands(g, op))
    is_left = isinstance(op, ops.BitwiseLeftShiftOpIr)
    is_inside = g("And", g("GreaterOrEqual", count, 0), g("Less", count, 64 if is_left else 63))
    power = g("Gather", g.constant(_POWERS), g("Where", is_inside, count, 0))
    if is_left:
        return g("Where", is_inside, g("Mul", x, power), 0)
    multiple = g("BitwiseAnd", x, g("Neg", power))  # Div would round a negative number up.
    return g("Where", is_inside, g("Div", multiple, power), g("Neg", g.cast(g("Less", x, 0), DType.I64)))
