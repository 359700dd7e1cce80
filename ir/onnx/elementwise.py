"""Arithmetic, logic and activations."""

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule
from ir.op import OpIr
from ir.ops.elementwise import Binary, Unary
from ir.tensor import Scalar, TensorIr

_UNARY: dict[type[OpIr], str] = {
    ops.NegOpIr: "Neg",
    ops.AbsOpIr: "Abs",
    ops.SqrtOpIr: "Sqrt",
    ops.ReciprocalOpIr: "Reciprocal",
    ops.ExpOpIr: "Exp",
    ops.LogOpIr: "Log",
    ops.ErfOpIr: "Erf",
    ops.SinOpIr: "Sin",
    ops.CosOpIr: "Cos",
    ops.TanhOpIr: "Tanh",
    ops.ReluOpIr: "Relu",
    ops.SigmoidOpIr: "Sigmoid",
}
_ROUNDING: dict[type[OpIr], str] = {ops.FloorOpIr: "Floor", ops.CeilOpIr: "Ceil", ops.RoundOpIr: "Round"}
_BINARY: dict[type[OpIr], str] = {
    ops.AddOpIr: "Add",
    ops.SubOpIr: "Sub",
    ops.MulOpIr: "Mul",
    ops.DivOpIr: "Div",
    ops.MaximumOpIr: "Max",
    ops.MinimumOpIr: "Min",
    ops.EqualOpIr: "Equal",
    ops.LessOpIr: "Less",
    ops.LessEqualOpIr: "LessOrEqual",
    ops.GreaterOpIr: "Greater",
    ops.GreaterEqualOpIr: "GreaterOrEqual",
}


def _sides(g: Emitter, op: Binary) -> list[Value]:
    dtype = op.inputs[0].dtype
    return [g.value(op.lhs, dtype), g.value(op.rhs, dtype)]


def as_number(g: Emitter, x: Value | TensorIr) -> Value:
    """Most of ONNX's ops take no bools, and many no i16."""
    return g.cast(x, DType.I32 if x.dtype in (DType.BOOL, DType.I16) else x.dtype)


@rule(*_UNARY)
def unary(g: Emitter, op: Unary) -> Value:
    if op.x.dtype is DType.U8 and isinstance(op, ops.NegOpIr | ops.ReluOpIr):
        return g("Sub", 0, op.x) if isinstance(op, ops.NegOpIr) else g.value(op.x)
    return g(_UNARY[type(op)], op.x)


@rule(*_ROUNDING)
def rounding(g: Emitter, op: Unary) -> Value:
    return g(_ROUNDING[type(op)], op.x) if op.x.dtype.is_float else g.value(op.x)


@rule(*_BINARY)
def binary(g: Emitter, op: Binary) -> Value:
    return g(_BINARY[type(op)], *(as_number(g, side) for side in _sides(g, op)))


@rule(ops.NotEqualOpIr)
def not_equal(g: Emitter, op: Binary) -> Value:
    return g("Not", g("Equal", *_sides(g, op)))


@rule(ops.LogicalAndOpIr, ops.LogicalOrOpIr)
def connective(g: Emitter, op: Binary) -> Value:
    return g("And" if isinstance(op, ops.LogicalAndOpIr) else "Or", *(g.cast(x, DType.BOOL) for x in _sides(g, op)))


@rule(ops.LogicalNotOpIr)
def logical_not(g: Emitter, op: Unary) -> Value:
    return g("Not", g.cast(op.x, DType.BOOL))


@rule(ops.IsnanOpIr, ops.IsinfOpIr)
def is_special(g: Emitter, op: Unary) -> Value:
    return g(
        "IsNaN" if isinstance(op, ops.IsnanOpIr) else "IsInf", op.x if op.x.dtype.is_float else g.cast(op.x, DType.F32)
    )


@rule(ops.SignOpIr)
def sign(g: Emitter, op: Unary) -> Value:
    return g("Where", g("IsNaN", op.x), 0, g("Sign", op.x)) if op.x.dtype.is_float else g("Sign", op.x)


@rule(ops.Log1pOpIr)
def log1p(g: Emitter, op: Unary) -> Value:
    """Scales the logarithm of the rounded sum by what the rounding did to ``x``."""
    total = g("Add", op.x, 1)
    rounded = g("Sub", total, 1)
    ratio = g("Where", g("Equal", rounded, op.x), 1, g("Div", op.x, rounded))
    return g("Where", g("Equal", total, 1), op.x, g("Mul", g("Log", total), ratio))


@rule(ops.PowOpIr)
def power(g: Emitter, op: Binary) -> Value:
    lhs, rhs = _sides(g, op)
    if op.out.dtype.is_float:
        return g("Pow", lhs, rhs)
    lhs, rhs = g.cast(lhs, DType.I64), g.cast(rhs, DType.I64)
    estimate = g(
        "Pow", g.cast(lhs, DType.F64), g.cast(rhs, DType.F64)
    )  # ONNX Runtime's own integer power is no better.
    g.doubt(lambda: g("Greater", g("Abs", estimate), 2.0**53))
    return g.cast(estimate, DType.I64)


@rule(ops.FloorDivOpIr, ops.RemainderOpIr)
def divide_whole(g: Emitter, op: Binary) -> Value:
    lhs, rhs = _sides(g, op)
    if op.out.dtype.is_float:
        rest = g("Mod", lhs, rhs, fmod=1)
        whole = g("Round", g("Div", g("Where", g("Equal", rhs, 0), lhs, g("Sub", lhs, rest)), rhs))
        g.doubt_nan(rest)
    else:
        lhs, rhs = g.cast(lhs, DType.I64), g.cast(rhs, DType.I64)
        g.doubt(lambda: g("Equal", rhs, 0))
        # Dividing by 0, or the least integer by -1, would stop the processor.
        unit = g("Or", g("Equal", rhs, 0), g("Equal", rhs, -1))
        whole = g("Where", unit, g("Neg", lhs), g("Div", lhs, g("Where", unit, 1, rhs)))
        rest = g("Sub", lhs, g("Mul", whole, rhs))
    rounded_up = g("And", g("Not", g("Equal", rest, 0)), g("Xor", g("Less", rest, 0), g("Less", rhs, 0)))
    if isinstance(op, ops.RemainderOpIr):
        return g("Where", rounded_up, g("Add", rest, rhs), rest)
    return g("Where", rounded_up, g("Sub", whole, 1), whole)


@rule(ops.ClampOpIr)
def clamp(g: Emitter, op: ops.ClampOpIr) -> Value | None:
    """Clip is what runtimes fuse into a convolution, but its absent bounds are finite, and it takes only numbers."""
    if isinstance(op.min, Scalar) and isinstance(op.max, Scalar) and op.min.value <= op.max.value:
        return g("Clip", op.x, op.min.value, op.max.value)
    return None


@rule(ops.WhereOpIr)
def where(g: Emitter, op: ops.WhereOpIr) -> Value:
    return g("Where", op.condition, *(as_number(g, g.value(side, op.out.dtype)) for side in (op.lhs, op.rhs)))


@rule(ops.LeakyReluOpIr)
def leaky_relu(g: Emitter, op: ops.LeakyReluOpIr) -> Value | None:
    return g("LeakyRelu", op.x, alpha=op.negative_slope) if op.x.dtype is DType.F32 else None  # Attributes are f32.


@rule(ops.GeluOpIr)
def gelu(g: Emitter, op: ops.GeluOpIr) -> Value | None:
    return g("Gelu", op.x, approximate=op.approximate) if op.x.dtype is DType.F32 else None


@rule(ops.SoftmaxOpIr, ops.LogSoftmaxOpIr)
def softmax(g: Emitter, op: ops.SoftmaxOpIr | ops.LogSoftmaxOpIr) -> Value:
    g.doubt_nan(op.x)
    return g("Softmax" if isinstance(op, ops.SoftmaxOpIr) else "LogSoftmax", op.x, axis=op.dim)
