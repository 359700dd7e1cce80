"""Circular and hyperbolic functions and their inverses, in forms that neither cancel nor overflow early."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dtype import DType
from ir.ops.elementwise import Binary, Unary
from ir.tensor import TensorIr

_HUGE = 1e18  # Its square fits f32, and adding 1 does not change it in f64.


@decomposition(ops.TanOpIr)
def tan(b: Builder, op: Unary) -> TensorIr:
    return b(ops.DivOpIr, b(ops.SinOpIr, op.x), b(ops.CosOpIr, op.x))


@decomposition(ops.AtanOpIr)
def atan(b: Builder, op: Unary) -> TensorIr:
    """The series for an eighth of the angle. Each halving doubles the tangent, so a tiny one cannot underflow."""
    x = b(ops.ClampOpIr, op.x, -_HUGE, _HUGE)
    for scale in (1 / 4, 1 / 16, 1 / 64):
        x = b(ops.DivOpIr, x, b.add(b(ops.SqrtOpIr, b.add(b.mul(b.mul(x, x), scale), 0.25)), 0.5))
    square, terms = b.mul(b.mul(x, x), -1 / 64), 11 if x.dtype is DType.F64 else 5
    series = b.number(1 / (2 * terms - 1), x)
    for odd in range(2 * terms - 3, 0, -2):
        series = b.add(b.mul(square, series), 1 / odd)
    return b.mul(x, series)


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
