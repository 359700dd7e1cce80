"""Gradients of circular and hyperbolic functions, in forms that neither cancel near 1 nor overflow early."""

import math
from collections.abc import Callable
from typing import Any

import ir
from router import ops
from router.gradients.table import gradient_rule
from router.tensor import Tensor

_DERIVATIVES: dict[type[ir.OpIr], Callable[[Tensor, Tensor], Tensor]] = {
    ir.TanOpIr: lambda x, out: out * out + 1,
    ir.AsinOpIr: lambda x, out: ops.rsqrt((1 - x) * (1 + x)),
    ir.AcosOpIr: lambda x, out: -ops.rsqrt((1 - x) * (1 + x)),
    ir.AtanOpIr: lambda x, out: 1 / (x * x + 1),
    ir.SinhOpIr: lambda x, out: ops.cosh(x),
    ir.CoshOpIr: lambda x, out: ops.sinh(x),
    ir.AsinhOpIr: lambda x, out: 1 / ops.hypot(x, 1),
    ir.AcoshOpIr: lambda x, out: ops.rsqrt(abs(x) - 1) * ops.rsqrt(abs(x) + 1),
    ir.AtanhOpIr: lambda x, out: 1 / ((1 - x) * (1 + x)),
}


@gradient_rule(*_DERIVATIVES, widen=True)
def unary(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad * _DERIVATIVES[type(op)](x, out)


def _divisor(radius: Tensor) -> Tensor:
    """Infinite at the origin, so that the gradient is zero there."""
    return ops.where(radius == 0, math.inf, radius)


@gradient_rule(ir.Atan2OpIr, widen=True)
def atan2(op: ir.OpIr, grad: Tensor, out: Tensor, y: Any, x: Any) -> tuple[Tensor, Tensor]:
    radius = _divisor(ops.hypot(y, x))
    return grad * (x / radius / radius), -grad * (y / radius / radius)


@gradient_rule(ir.HypotOpIr, widen=True)
def hypot(op: ir.OpIr, grad: Tensor, out: Tensor, lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    radius = _divisor(out)
    return grad * (lhs / radius), grad * (rhs / radius)
