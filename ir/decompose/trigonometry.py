"""Circular and hyperbolic functions and their inverses, by ``sin``, ``cos``, ``tanh``, ``exp`` and logarithms."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.ops.elementwise import Binary, Unary
from ir.tensor import TensorIr

_HUGE = 1e18  # Its square fits f32, and adding 1 does not change it in f64.


@decomposition(ops.TanOpIr)
def tan(b: Builder, op: Unary) -> TensorIr:
    return b(ops.DivOpIr, b(ops.SinOpIr, op.x), b(ops.CosOpIr, op.x))


@decomposition(ops.AtanOpIr)
def atan(b: Builder, op: Unary) -> TensorIr:
    """Newton's method on ``sin(a) - x * cos(a)``, whose error is cubed at each step."""
    x = b(ops.ClampOpIr, op.x, -_HUGE, _HUGE)
    angle = b.mul(b(ops.DivOpIr, x, b.add(b(ops.AbsOpIr, x), 1)), math.pi / 2)
    for _ in range(3):
        sin, cos = b(ops.SinOpIr, angle), b(ops.CosOpIr, angle)
        error = b(ops.DivOpIr, b(ops.SubOpIr, sin, b.mul(x, cos)), b.add(cos, b.mul(x, sin)))
        angle = b(ops.SubOpIr, angle, error)
    return angle


@decomposition(ops.AsinOpIr)
def asin(b: Builder, op: Unary) -> TensorIr:
    cos = b(ops.SqrtOpIr, b.mul(b(ops.SubOpIr, 1, op.x), b.add(op.x, 1)))
    return b(ops.AtanOpIr, b(ops.DivOpIr, op.x, cos))


@decomposition(ops.AcosOpIr)
def acos(b: Builder, op: Unary) -> TensorIr:
    tan_of_half = b(ops.SqrtOpIr, b(ops.DivOpIr, b(ops.SubOpIr, 1, op.x), b.add(op.x, 1)))
    return b.mul(b(ops.AtanOpIr, tan_of_half), 2)


@decomposition(ops.CoshOpIr)
def cosh(b: Builder, op: Unary) -> TensorIr:
    root = b(ops.ExpOpIr, b.mul(b(ops.AbsOpIr, op.x), 0.5))  # exp(x) itself overflows before its half does.
    half = b.mul(b.mul(root, 0.5), root)
    return b.add(half, b(ops.DivOpIr, 0.25, half))


@decomposition(ops.SinhOpIr)
def sinh(b: Builder, op: Unary) -> TensorIr:
    return b.mul(b(ops.TanhOpIr, op.x), b(ops.CoshOpIr, op.x))


@decomposition(ops.AsinhOpIr)
def asinh(b: Builder, op: Unary) -> TensorIr:
    size = b(ops.AbsOpIr, op.x)
    square = b.mul(size, size)
    excess = b.add(size, b(ops.DivOpIr, square, b.add(b(ops.SqrtOpIr, b.add(square, 1)), 1)))
    value = b.mul(_inverse_hyperbolic(b, size, excess), b(ops.SignOpIr, op.x))
    return b(ops.WhereOpIr, b(ops.GreaterOpIr, size, 0), value, op.x)


@decomposition(ops.AcoshOpIr)
def acosh(b: Builder, op: Unary) -> TensorIr:
    above = b.add(op.x, -1)
    return _inverse_hyperbolic(b, op.x, b.add(above, b.mul(b(ops.SqrtOpIr, above), b(ops.SqrtOpIr, b.add(op.x, 1)))))


def _inverse_hyperbolic(b: Builder, x: TensorIr, excess: TensorIr) -> TensorIr:
    """``log1p(excess)``. For a huge ``x`` that is ``log(2 * x)``, and ``excess`` may have overflowed."""
    limit = b.add(b(ops.LogOpIr, x), math.log(2))
    return b(ops.WhereOpIr, b(ops.GreaterOpIr, x, _HUGE), limit, b(ops.Log1pOpIr, excess))


@decomposition(ops.AtanhOpIr)
def atanh(b: Builder, op: Unary) -> TensorIr:
    return b.mul(b(ops.SubOpIr, b(ops.Log1pOpIr, op.x), b(ops.Log1pOpIr, b(ops.NegOpIr, op.x))), 0.5)


@decomposition(ops.Atan2OpIr)
def atan2(b: Builder, op: Binary) -> TensorIr:
    y, x = _tensors(b, op)
    angle = b(ops.AtanOpIr, _ratio(b, b(ops.AbsOpIr, y), b(ops.AbsOpIr, x)))
    angle = b(ops.WhereOpIr, b(ops.LessOpIr, _side(b, x), 0), b(ops.SubOpIr, math.pi, angle), angle)
    return b.mul(angle, _side(b, y))


@decomposition(ops.HypotOpIr)
def hypot(b: Builder, op: Binary) -> TensorIr:
    x, y = (b(ops.AbsOpIr, side) for side in _tensors(b, op))
    long = b(ops.MaximumOpIr, x, y)
    ratio = _ratio(b, b(ops.MinimumOpIr, x, y), long)
    is_infinite = b(ops.LogicalOrOpIr, b(ops.IsinfOpIr, x), b(ops.IsinfOpIr, y))  # Even if the other side is NaN.
    return b(ops.WhereOpIr, is_infinite, math.inf, b.mul(long, b(ops.SqrtOpIr, b.add(b.mul(ratio, ratio), 1))))


def _tensors(b: Builder, op: Binary) -> list[TensorIr]:
    return [side if isinstance(side, TensorIr) else b.number(side.value, op.out) for side in (op.lhs, op.rhs)]


def _ratio(b: Builder, lhs: TensorIr, rhs: TensorIr) -> TensorIr:
    """Of two magnitudes. It is 0 for two zeros, and 1 for two infinities."""
    return b(ops.WhereOpIr, b(ops.EqualOpIr, lhs, rhs), b(ops.SignOpIr, lhs), b(ops.DivOpIr, lhs, rhs))


def _side(b: Builder, x: TensorIr) -> TensorIr:
    """-1 or 1, by a sign that a zero has too."""
    return b(ops.SignOpIr, b.add(x, b(ops.ReciprocalOpIr, x)))
