"""Gradients of arithmetic and of ``where``. Where a function has no derivative, they follow PyTorch."""

import math
from collections.abc import Callable
from typing import Any

import ir
from ir.op import variant_of
from router import ops
from router.gradients.table import gradient_rule
from router.gradients.variants import HARDTANH
from router.tensor import Tensor

_DERIVATIVES: dict[type[ir.OpIr], Callable[[Tensor, Tensor], Tensor]] = {
    ir.AbsOpIr: lambda x, out: ops.sign(x),
    ir.SqrtOpIr: lambda x, out: 0.5 / out,
    ir.RsqrtOpIr: lambda x, out: -0.5 * out**3,
    ir.ReciprocalOpIr: lambda x, out: -(out * out),
    ir.ExpOpIr: lambda x, out: out,
    ir.LogOpIr: lambda x, out: 1 / x,
    ir.Log1pOpIr: lambda x, out: 1 / (x + 1),
    ir.ErfOpIr: lambda x, out: ops.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    ir.SinOpIr: lambda x, out: ops.cos(x),
    ir.CosOpIr: lambda x, out: -ops.sin(x),
    ir.TanhOpIr: lambda x, out: 1 - out * out,
}


@gradient_rule(*_DERIVATIVES, widen=True)
def unary(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad * _DERIVATIVES[type(op)](x, out)


@gradient_rule(ir.NegOpIr)
def neg(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return -grad


@gradient_rule(ir.AddOpIr)
def add(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    return grad, grad


@gradient_rule(ir.SubOpIr)
def sub(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    return grad, -grad


@gradient_rule(ir.MulOpIr)
def mul(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    return grad * rhs, grad * lhs


@gradient_rule(ir.DivOpIr, widen=True)
def div(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    return grad / rhs, -grad * (out / rhs)


@gradient_rule(ir.RemainderOpIr, widen=True)
def remainder(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    return grad, -grad * ops.floor_div(lhs, rhs)


@gradient_rule(ir.PowOpIr, widen=True)
def power(op: ir.OpIr, grad: Tensor, out: Tensor, base: Any, exponent: Any) -> tuple[Tensor, Tensor | None]:
    """The gradient is zero for the base if the exponent is 0, and for the exponent if the base is 0, not NaN."""
    if isinstance(exponent, ir.Dim):
        exponent = out.client.full((), exponent, out.dtype)
    if not isinstance(exponent, Tensor):
        slope = base if exponent == 2 else base ** (exponent - 1 if exponent else 0)
        return grad * exponent * slope, None
    if not isinstance(base, Tensor):
        base = out.client.full((), base, out.dtype)
    by_base = ops.where(exponent == 0, 0, exponent * base ** (exponent - 1))
    by_exponent = ops.where((base == 0) & (exponent >= 0), 0, out * ops.log(base))
    return grad * by_base, grad * by_exponent


@gradient_rule(ir.MaximumOpIr, ir.MinimumOpIr)
def extremum(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    """A tie gives half to each."""
    loses = ops.less if isinstance(op, ir.MaximumOpIr) else ops.greater
    share = ops.where(ops.equal(lhs, rhs), grad * 0.5, grad)
    return ops.where(loses(lhs, rhs), 0, share), ops.where(loses(rhs, lhs), 0, share)


@gradient_rule(ir.ClampOpIr)
def clamp(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor, low: Any, high: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient goes to the operand that was selected, which on a bound is ``x``."""
    if variant_of(op) == HARDTANH:
        for bound in (low, high):
            grad = grad if bound is None else ops.where(x == bound, 0, grad)
    above = None if high is None else (x if low is None else ops.maximum(x, low)) > high
    inside = grad if above is None else ops.where(above, 0, grad)
    below = None if low is None else x < low
    return (
        inside if below is None else ops.where(below, 0, inside),
        grad if below is None else ops.where(below, inside, 0),
        grad if above is None else ops.where(above, grad, 0),
    )


@gradient_rule(ir.WhereOpIr)
def where(op: ir.OpIr, grad: Tensor, out: Tensor, condition: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor | None, ...]:
    return None, ops.where(condition, grad, 0), ops.where(condition, 0, grad)
