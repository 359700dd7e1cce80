"""Elementwise arithmetic."""

import math

from ir import ops
from ir.dim import Dim, dims_in, same
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule
from ir.op import OpIr
from ir.ops.elementwise import Binary, Unary
from ir.tensor import Scalar, Shape, TensorIr

_UNARY: dict[type[OpIr], str] = {
    ops.NegOpIr: "Neg",
    ops.AbsOpIr: "Abs",
    ops.ReciprocalOpIr: "Reciprocal",
    ops.ExpOpIr: "Exp",
    ops.LogOpIr: "Log",
}
_ROUNDING: dict[type[OpIr], str] = {ops.FloorOpIr: "Floor", ops.CeilOpIr: "Ceil", ops.RoundOpIr: "Round"}
_BINARY: dict[type[OpIr], str] = {ops.AddOpIr: "Add", ops.SubOpIr: "Sub", ops.MulOpIr: "Mul", ops.DivOpIr: "Div"}
_SAFE_SCALE = 2.0**20  # Scaling by no more than this, or its inverse, overflows in about the same cases in any order.
_PI_PARTS = (3.140625, math.pi - 3.140625, 1.2246467991473532e-16)  # Small multiples of the first two are exact.


def operands(g: Emitter, op: Binary) -> list[Value]:
    dtype = op.inputs[0].dtype
    return [g.value(op.lhs, dtype), g.value(op.rhs, dtype)]


def promoted(g: Emitter, x: Value | TensorIr) -> Value:
    """Most of ONNX's ops take no bools, and ONNX Runtime has few kernels for narrow integers."""
    return g.cast(x, x.dtype if x.dtype.is_float or x.dtype is DType.I64 else DType.I32)


def with_number(g: Emitter, kind: str, x: Value, number: Value | float, shape: Shape, *, first: bool = False) -> Value:
    """Float arithmetic between ``x`` and a constant of one element, which is the left operand if ``first``.

    ONNX Runtime rounds such a constant to f32, drops the node if that gives 0 or 1, and moves a factor into a product
    beside it. It also turns ``1 / x * y`` into ``y / x``, whatever the shape of the 1. It does none of these across a
    Reshape, nor where the constant has more axes than ``x``.
    """
    is_safe = not isinstance(number, Value | Dim) and number != 1 and 1 / _SAFE_SCALE <= abs(number) <= _SAFE_SCALE
    if not (plain := is_safe and x.dtype is DType.F32):
        x, number = g.reshape(x, (-1,)), g.reshape(g.value(number, x.dtype), (1, 1))
    out = g(kind, number, x) if first else g(kind, x, number)
    return out if plain else g.reshape(out, shape)


@rule(*_BINARY)
def binary(g: Emitter, op: Binary) -> Value:
    kind, (lhs, rhs) = _BINARY[type(op)], operands(g, op)
    if op.out.dtype.is_float:
        for operand, value, other, first in ((op.rhs, rhs, lhs, False), (op.lhs, lhs, rhs, True)):
            if isinstance(operand, Scalar):
                return with_number(g, kind, other, operand.value, op.out.shape, first=first)
            if value.is_constant and same(operand.size, 1):
                return with_number(g, kind, other, value, op.out.shape, first=first)
    return g(kind, promoted(g, lhs), promoted(g, rhs))


@rule(ops.MaximumOpIr, ops.MinimumOpIr)
def extremum(g: Emitter, op: Binary) -> Value:
    return g("Max" if isinstance(op, ops.MaximumOpIr) else "Min", *(promoted(g, side) for side in operands(g, op)))


@rule(*_UNARY)
def unary(g: Emitter, op: Unary) -> Value:
    return g(_UNARY[type(op)], promoted(g, op.x))


@rule(ops.SqrtOpIr)
def sqrt(g: Emitter, op: Unary) -> Value:
    """In f32, ONNX Runtime 1.20 gives NaN for infinity."""
    return g("Sqrt", g.cast(op.x, DType.F64))


def sinusoid(g: Emitter, kind: str, x: Value) -> Value:
    """Sin or Cos. In f64 ONNX Runtime reduces a small angle by a rounded pi, and is inaccurate near a root."""
    if x.dtype is not DType.F64:
        return g(kind, x)
    shift = 0.5 * (kind == "Cos")
    turns = g("Round", g("Add", g("Div", x, math.pi), shift))
    rest, root = x, g("Sub", turns, shift)
    for part in _PI_PARTS:
        rest = g("Sub", rest, g("Mul", root, part))
    near = g("Mul", g("Sin", rest), g("Sub", 1, g("Mul", g("Abs", g("Mod", turns, 2, fmod=1)), 2)))
    return g("Where", g("Less", g("Abs", x), 16), near, g(kind, x))


@rule(ops.SinOpIr, ops.CosOpIr)
def sin_or_cos(g: Emitter, op: Unary) -> Value:
    return sinusoid(g, "Sin" if isinstance(op, ops.SinOpIr) else "Cos", g.value(op.x))


@rule(ops.ErfOpIr, ops.TanhOpIr)
def erf_or_tanh(g: Emitter, op: Unary) -> Value:
    """Between Reshapes, or ONNX Runtime fuses a pattern around it that is only nearly a gelu."""
    x = g.reshape(op.x, (-1,))
    if isinstance(op, ops.TanhOpIr):
        return g.reshape(g("Tanh", x), op.x.shape)
    return g.reshape(g("Min", g("Erf", x), g("Max", x, 1)), op.x.shape)  # Min brings back a NaN, which 1.20 drops.


@rule(*_ROUNDING)
def rounding(g: Emitter, op: Unary) -> Value:
    return g(_ROUNDING[type(op)], op.x) if op.x.dtype.is_float else g.value(op.x)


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
    """Integers are raised by repeated squaring, which wraps. ONNX Runtime's Pow would take them through f64."""
    if op.out.dtype.is_float:
        return g("Pow", *operands(g, op))
    base, exponent = (g.cast(side, DType.I64) for side in operands(g, op))
    out, square = g.full(1, DType.I64, op.out.shape), base
    if isinstance(op.rhs, Scalar) and not isinstance(op.rhs.value, Dim) and op.rhs.value >= 0:
        for bit in reversed(f"{int(op.rhs.value):b}"):
            out, square = g("Mul", out, square) if bit == "1" else out, g("Mul", square, square)
        return out
    for place in range(8 * op.out.dtype.itemsize - (op.out.dtype is not DType.U8)):
        unset = g("Equal", g("BitwiseAnd", exponent, 1 << place), 0)
        out, square = g("Mul", out, g("Where", unset, 1, square)), g("Mul", square, square)
    fraction = g("And", g("Less", exponent, 0), g("Not", g("Equal", g("Abs", base), 1)))
    return g("Where", fraction, 0, out)


@rule(ops.FloorDivOpIr, ops.RemainderOpIr)
def floor_div_or_remainder(g: Emitter, op: Binary) -> Value:
    lhs, rhs = operands(g, op)
    if op.out.dtype.is_float:
        rest = g("Mod", lhs, rhs, fmod=1)
        quotient = g("Round", g("Div", g("Where", g("Equal", rhs, 0), lhs, g("Sub", lhs, rest)), rhs))
        g.guard_nan(rest)
    else:
        lhs, rhs = g.cast(lhs, DType.I64), g.cast(rhs, DType.I64)
        g.guard(lambda: g("Equal", rhs, 0))
        # Dividing by 0, or the least integer by -1, would trap.
        unit = g("Or", g("Equal", rhs, 0), g("Equal", rhs, -1))
        quotient = g("Where", unit, g("Neg", lhs), g("Div", lhs, g("Where", unit, 1, rhs)))
        rest = g("Sub", lhs, g("Mul", quotient, rhs))
    rounded_up = g("And", g("Not", g("Equal", rest, 0)), g("Xor", g("Less", rest, 0), g("Less", rhs, 0)))
    if isinstance(op, ops.RemainderOpIr):
        return g("Where", rounded_up, g("Add", rest, rhs), rest)
    return g("Where", rounded_up, g("Sub", quotient, 1), quotient)


@rule(ops.ClampOpIr)
def clamp(g: Emitter, op: ops.ClampOpIr) -> Value | None:
    """Clip is what runtimes fuse into a convolution, but its absent bounds are finite, and it takes only numbers."""
    if not (op.x.dtype is DType.F32 and isinstance(op.min, Scalar) and isinstance(op.max, Scalar)) or dims_in(
        op.min, op.max
    ):
        return None
    return g("Clip", op.x, op.min.value, op.max.value) if -math.inf < op.min.value <= op.max.value < math.inf else None
